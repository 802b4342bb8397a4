// Implements `thrum broken-chains`: verifies that the targets of imports and of checks' references exist.
import { existsSync } from 'node:fs';
import { posix } from 'node:path';
import { filterIgnoredPaths } from '../../git/tree.ts';
import { createGlobMatcher, GLOB_SYNTAX } from '../../util/glob.ts';
import { memoizeByKey, memoizeValue } from '../../util/memoize.ts';
import { type InstalledHooks, isCheckFile, parseChecks } from '../checks/discovery.ts';
import { MAKEFILE_NAMES, parseMakefile } from '../checks/makefile.ts';
import type { Check, Reference } from '../checks/references.ts';
import { createUncertainProblem, type Problem, type SourceTree } from '../languages/language.ts';
import { createPackageIndex, getFields } from '../languages/packages.ts';
import { getDirectory, joinPath, listAncestors } from '../languages/paths.ts';
import type { Finding, ReferenceCheck } from '../schemas.ts';
import type { ImportGraph } from './import-graph.ts';
import type { TreeFile } from './tree-reader.ts';

/** A check or an import, with one problem for each reference whose target was not found. */
interface Subject extends Omit<Finding, 'reason'> {
  problems: Problem[];
}

/** Matches the directories that a build or an install generates, even if git does not ignore them. */
const GENERATED_DIRECTORY_PATTERN =
  /(^|\/)(node_modules|dist|build|out|target|coverage|\.?venv|generated|__generated__)$/;
const IMPLICIT_EXTENSIONS = ['.js', '.mjs', '.cjs', '.ts', '.mts', '.cts', '.tsx', '.py'];
/** Matches the names that are used for package scripts and not for programs. */
const SCRIPT_NAME_PATTERN = /:|^(test|lint|build|typecheck|check)$/;
const MAKEFILE_GENERATOR_FILES = ['CMakeLists.txt', 'configure', 'configure.ac', 'Makefile.am'];

/** Classifies the checks and unresolved imports of one worktree as suspect or uncertain, and caches the result. */
export class ReferenceChecker {
  #parsedFiles = new Map<string, { text: string; checks: Check[] }>();
  #checkSubjects: Subject[] = [];
  #isGeneratedByPath = new Map<string, boolean>();
  #previous: { graph: ImportGraph; hooksFingerprint: string; result: ReferenceCheck } | undefined;

  /** Returns the findings. Pass `isTreeChanged` if a file was added or removed, or a check file or ignore rule changed. */
  async checkReferences(
    tree: SourceTree,
    files: ReadonlyMap<string, TreeFile>,
    graph: ImportGraph,
    hooks: InstalledHooks,
    isTreeChanged: boolean,
  ): Promise<ReferenceCheck> {
    if (isTreeChanged || hooks.fingerprint !== this.#previous?.hooksFingerprint) {
      this.#checkSubjects = verifyChecks([...this.#readTreeChecks(tree), ...hooks.readChecks()], tree);
      this.#isGeneratedByPath = new Map();
    } else if (graph === this.#previous.graph) return this.#previous.result;
    const importSubjects = graph.unresolvedImports.map(
      ({ file, specifier, problem }): Subject => ({ kind: 'import', file, name: specifier, problems: [problem] }),
    );
    const subjects = [...this.#checkSubjects, ...importSubjects];
    const classifyProblem = await this.#createProblemClassifier(tree, files, subjects);
    const result: ReferenceCheck = { suspects: [], cannot_certify: [], gates_found: 0 };
    for (const { problems, ...subject } of subjects) {
      const classified = problems.map(classifyProblem);
      const certain = classified.filter(({ isUncertain }) => !isUncertain);
      const reasons = new Set((certain.length > 0 ? certain : classified).map(({ reason }) => reason));
      const findings = certain.length > 0 ? result.suspects : result.cannot_certify;
      if (problems.length === 0) result.gates_found++;
      else findings.push({ ...subject, reason: [...reasons].join('; ') });
    }
    for (const findings of [result.suspects, result.cannot_certify]) {
      findings.sort((a, b) => Number(a.file > b.file) - Number(a.file < b.file));
    }
    this.#previous = { graph, hooksFingerprint: hooks.fingerprint, result };
    return result;
  }

  #readTreeChecks({ files, readText }: SourceTree): Check[] {
    const previousFiles = this.#parsedFiles;
    this.#parsedFiles = new Map();
    for (const file of files) {
      if (!isCheckFile(file)) continue;
      const text = readText(file);
      const cached = previousFiles.get(file);
      this.#parsedFiles.set(file, cached?.text === text ? cached : { text, checks: parseChecks(file, text) });
    }
    return [...this.#parsedFiles.values()].flatMap(({ checks }) => checks);
  }

  /**
   * Returns a function that marks a problem as uncertain if its path may be generated or cannot be tracked by this
   * repository.
   */
  async #createProblemClassifier(
    tree: SourceTree,
    files: ReadonlyMap<string, TreeFile>,
    subjects: Subject[],
  ): Promise<(problem: Problem) => Problem> {
    const isOutsideTree = (path: string): boolean =>
      /^(\.\.|\/|\.git\/)/.test(path) ||
      [path, ...listAncestors(path)].some((prefix) => (files.get(prefix)?.kind ?? 'file') !== 'file');
    const hasFiles = memoizeByKey((directory) => tree.files.values().some((path) => path.startsWith(`${directory}/`)));
    const isInGeneratedDirectory = (path: string): boolean =>
      [path, ...listAncestors(path)].some((prefix) => GENERATED_DIRECTORY_PATTERN.test(prefix) && !hasFiles(prefix));
    const allPaths = subjects.flatMap(({ problems }) => problems.flatMap(({ candidatePaths = [] }) => candidatePaths));
    const newPaths = [...new Set(allPaths)].filter(
      (path) => !this.#isGeneratedByPath.has(path) && !isOutsideTree(path),
    );
    const ignoredPaths = await filterIgnoredPaths(tree.root, newPaths);
    for (const path of newPaths) {
      this.#isGeneratedByPath.set(path, ignoredPaths.has(path) || isInGeneratedDirectory(path));
    }
    return (problem) => {
      const { candidatePaths = [], reason } = problem;
      if (candidatePaths.some(isOutsideTree)) {
        return createUncertainProblem(`${reason}, but the path is outside this repository`);
      }
      const mayBeGenerated = candidatePaths.some((path) => this.#isGeneratedByPath.get(path));
      return mayBeGenerated ? createUncertainProblem(`${reason}, but a build may generate it`) : problem;
    };
  }
}

function verifyChecks(checks: readonly Check[], tree: SourceTree): Subject[] {
  const findProblem = createReferenceVerifier(tree);
  const mentions = new Set(
    checks.flatMap(({ file, mentionedPaths }) => mentionedPaths.map((path) => `${file}\0${path}`)),
  );
  return checks.map(({ kind, file, name, references, downloadsFiles }) => {
    // Another command in the same file may create the path or a missing ancestor, or test for it before use.
    const mayBeCreated = (path: string): boolean =>
      downloadsFiles ||
      [path, ...listAncestors(path)].some(
        (prefix) => mentions.has(`${file}\0${prefix}`) && findProblem({ type: 'path', path: prefix }),
      );
    const problems = references
      .flatMap((reference) => findProblem(reference) ?? [])
      .map((problem) =>
        problem.candidatePaths?.some(mayBeCreated)
          ? createUncertainProblem(`${problem.reason}, but another step may create it`)
          : problem,
      );
    if (references.length === 0)
      problems.push(createUncertainProblem('it names no file or script that can be looked up'));
    return { kind, file, name, problems };
  });
}

/**
 * Returns a function that returns the problem with a reference, or `undefined` if its target is in `tree`. A file that
 * git ignores does not satisfy a reference, because a new checkout would not have it.
 */
function createReferenceVerifier(tree: SourceTree): (reference: Reference) => Problem | undefined {
  const { root, files, readText } = tree;
  const { findManifest } = createPackageIndex(tree);
  const getPaths = memoizeValue(() => [...files]);
  const getDirectories = memoizeValue(
    () => new Set([...new Set(getPaths().map(getDirectory))].flatMap((path) => [path, ...listAncestors(path)])),
  );
  const hasPath = (path: string): boolean => path === '.' || files.has(path) || getDirectories().has(path);
  const hasGlobMatch = memoizeByKey((glob) => [...getPaths(), ...getDirectories()].some(createGlobMatcher(glob)));
  const findMakefile = memoizeByKey((directory) => {
    const file = MAKEFILE_NAMES.map((name) => joinPath(directory, name)).find((path) => files.has(path));
    return file === undefined ? undefined : { file, ...parseMakefile(readText(file)) };
  });

  function verifyScript(directory: string, name: string, mayBeProgram = false): Problem | undefined {
    const expectedPath = joinPath(directory, 'package.json');
    const packageDirectory = listAncestors(expectedPath).find((path) => files.has(joinPath(path, 'package.json')));
    if (packageDirectory === undefined || !hasPath(getDirectory(expectedPath) || '.')) {
      return { reason: `${expectedPath} does not exist`, candidatePaths: [expectedPath] };
    }
    const file = joinPath(packageDirectory, 'package.json');
    const manifest = findManifest(packageDirectory);
    if (!manifest) return createUncertainProblem(`${file} cannot be read`);
    const names = Object.keys(getFields(manifest.scripts));
    if (names.includes(name) || (name.includes('*') && names.some(createGlobMatcher(name)))) return undefined;
    return mayBeProgram && (!SCRIPT_NAME_PATTERN.test(name) || name in getFields(findManifest('')?.scripts))
      ? createUncertainProblem(`${name} is not a script in ${file}, but may be a program`)
      : { reason: `${file} has no script "${name}"` };
  }

  function verifyMakeTarget(directory: string, name: string): Problem | undefined {
    const makefile = findMakefile(directory);
    if (!makefile) {
      const path = joinPath(directory, 'Makefile');
      const reason = `${path} does not exist`;
      const mayBeGenerated = MAKEFILE_GENERATOR_FILES.some((file) => files.has(file));
      return mayBeGenerated ? createUncertainProblem(reason) : { reason, candidatePaths: [path] };
    }
    const path = posix.join(directory, name, '.');
    const isPhony = makefile.rules.get('.PHONY')?.prerequisites.includes(name);
    if (makefile.rules.has(name) || (!isPhony && hasPath(path))) return undefined;
    const reason = `${makefile.file} has no target "${name}"${isPhony ? '' : ', and there is no such file'}`;
    return makefile.hasDynamicTargets
      ? createUncertainProblem(`${reason}, but the Makefile may compute target names`)
      : { reason, candidatePaths: [path] };
  }

  return (reference) => {
    switch (reference.type) {
      case 'path': {
        const { path, allowsImplicitExtension } = reference;
        if (hasPath(path)) return undefined;
        if (allowsImplicitExtension && IMPLICIT_EXTENSIONS.some((suffix) => files.has(path + suffix))) return undefined;
        return existsSync(`${root}/${path}`)
          ? createUncertainProblem(`${path} exists, but git does not list it`)
          : { reason: `${path} does not exist`, candidatePaths: [path] };
      }
      case 'glob': {
        const { path } = reference;
        if (hasPath(path) || hasGlobMatch(path)) return undefined;
        // The candidate is a sample path, used to check whether git would ignore a file that matches the glob.
        return { reason: `${path} matches no file`, candidatePaths: [path.split(GLOB_SYNTAX).join('x')] };
      }
      case 'filter': {
        const text = reference.text.toLowerCase();
        if (text === '.' || getPaths().some((path) => path.toLowerCase().includes(text))) return undefined;
        return { reason: `${reference.text} matches no file`, candidatePaths: [reference.text] };
      }
      case 'script':
        return verifyScript(normalizeDirectory(reference.directory), reference.name, reference.mayBeProgram);
      case 'target':
        return verifyMakeTarget(normalizeDirectory(reference.directory), reference.name);
      default:
        return createUncertainProblem(reference.reason);
    }
  };
}

function normalizeDirectory(directory: string): string {
  return posix.join(directory, '.').replace(/^\.$/, '');
}
