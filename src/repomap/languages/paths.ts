// Classifies and splits paths that are relative to the worktree root. The root itself is the empty string.
export type Dialect = 'js' | 'ts' | 'tsx' | 'dts' | 'python' | 'go';

export const MAX_SOURCE_BYTES = 2 * 2 ** 20;

const DIALECTS = indexByExtension<Dialect>({
  js: 'js jsx mjs cjs',
  ts: 'ts mts cts',
  tsx: 'tsx',
  python: 'py pyi',
  go: 'go',
});

const UNPARSED_LANGUAGES = indexByExtension<string>({
  Astro: 'astro',
  C: 'c h',
  'C#': 'cs',
  'C++': 'cc cpp cxx hh hpp',
  Clojure: 'clj cljs',
  CoffeeScript: 'coffee',
  Cython: 'pyx',
  Dart: 'dart',
  Elixir: 'ex exs',
  Elm: 'elm',
  Erlang: 'erl',
  Groovy: 'groovy gradle',
  Haskell: 'hs',
  HTML: 'html htm',
  Java: 'java',
  Julia: 'jl',
  Jupyter: 'ipynb',
  Kotlin: 'kt kts',
  Lua: 'lua',
  MDX: 'mdx',
  'Objective-C': 'm mm',
  OCaml: 'ml',
  Perl: 'pl pm',
  PHP: 'php',
  R: 'r',
  Ruby: 'rb',
  Rust: 'rs',
  Scala: 'scala',
  Shell: 'sh bash zsh',
  Solidity: 'sol',
  Svelte: 'svelte',
  Swift: 'swift',
  Vue: 'vue',
  Zig: 'zig',
});

export function findDialect(path: string): Dialect | undefined {
  const dialect = DIALECTS.get(getExtension(path));
  return dialect === 'ts' && /\.d\.[cm]?ts$/.test(path) ? 'dts' : dialect;
}

/** Returns the name of the language of `path` if it is a known programming language for which there is no parser. */
export function findUnparsedLanguage(path: string): string | undefined {
  return UNPARSED_LANGUAGES.get(getExtension(path).toLowerCase());
}

export function isVendoredPath(path: string): boolean {
  return /(^|\/)(node_modules|third_party|site-packages|\.yarn)\/|^vendor\//.test(path);
}

export function isTestPath(path: string): boolean {
  return /(^|\/)(tests?|__tests__|e2e)\/|[._-](test|spec|test-d)\.\w+$|(^|\/)(test_[^/]*\.py|tests?\.\w+)$/.test(path);
}

export function getDirectory(path: string): string {
  return path.slice(0, Math.max(0, path.lastIndexOf('/')));
}

export function getBaseName(path: string): string {
  return path.slice(path.lastIndexOf('/') + 1);
}

/** Returns the directories that contain `path`, from its parent to the root. */
export function listAncestors(path: string): string[] {
  return path === '' ? [] : [getDirectory(path), ...listAncestors(getDirectory(path))];
}

/** Joins `directory` and `path`, either of which may be empty. Unlike `posix.join`, it does not normalize. */
export function joinPath(directory: string, path: string): string {
  return directory === '' || path === '' ? directory + path : `${directory}/${path}`;
}

function getExtension(path: string): string {
  const dotIndex = path.lastIndexOf('.');
  return dotIndex > path.lastIndexOf('/') ? path.slice(dotIndex + 1) : '';
}

function indexByExtension<Name extends string>(extensions: Partial<Record<Name, string>>): ReadonlyMap<string, Name> {
  const entries = Object.entries(extensions) as [Name, string][];
  return new Map(entries.flatMap(([name, list]) => list.split(' ').map((extension) => [extension, name] as const)));
}
