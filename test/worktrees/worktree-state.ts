// Shell scripts that put a worktree into each state that a save must preserve, and a reader for that state.
import { hash } from 'node:crypto';
import { existsSync, lstatSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';

/** A config whose runtime is `cat`, which starts faster than the scripted runtime. */
export const IDLE_CONFIG = { runtime: 'idle', runtimes: { idle: { command: ['cat'], hooks: false } } };

export const BASE_FILES = {
  '.gitignore': '.env\ndata/\n',
  '.gitattributes': '*.bin filter=lfs diff=lfs merge=lfs -text\n*.txt text=auto\n*.bat text eol=crlf\n',
  'a/one.txt': 'one\n',
  'a/two.txt': 'two\n',
  'a/run.bat': 'echo\r\n',
  'b/three.txt': 'three\n',
  'conflict.txt': 'base\n',
  'flagged.txt': 'flagged\n',
  'assumed.txt': 'assumed\n',
};

/**
 * Creates a repository for submodules, and the global git config. Hooks are disabled, as git-lfs's slow each commit.
 */
export const HOME_SETUP = `git config --global protocol.file.allow always; git lfs install --skip-repo >/dev/null
  git config --global core.hooksPath /dev/null
  git init -q ~/library; cd ~/library; echo library > library.txt; git add -A; git commit -qm library`;

const DIVERGE_SCRIPT = `git checkout -q --detach; echo theirs > conflict.txt; git commit -qm theirs conflict.txt
  echo "$SEED" > a/picked.txt; git add a/picked.txt; git commit -qm picked; other=$(git rev-parse HEAD); git checkout -q -
  echo "ours $SEED" > conflict.txt; git commit -qm ours conflict.txt`;

/** Scripts that create commits. They run first, in this order. */
export const HISTORY_STEPS = {
  commit: 'echo "$SEED" >> a/one.txt; git commit -qam unpushed',
  lfsCommit: `echo "first $SEED" > a/model.bin; git add a/model.bin; git commit -qm first
    echo "second $SEED" > a/model.bin; git commit -qam second`,
  submodule: `git submodule -q add ~/library a/library; git commit -qm library
    (cd a/library; echo "$SEED" > new.txt; git add -A; git commit -qm unpushed; echo dirty >> library.txt; echo u > loose)`,
};

/** Scripts that set the state of HEAD. One of them runs after `HISTORY_STEPS`. */
export const HEAD_STEPS = {
  branch: 'true',
  detached: 'git checkout -q --detach; git commit -q --allow-empty -m "detached $SEED"',
  merge: `${DIVERGE_SCRIPT}; ! git merge -q $other`,
  cherryPick: `${DIVERGE_SCRIPT}; ! git cherry-pick $other~ $other`,
  revert: `${DIVERGE_SCRIPT}; echo later > conflict.txt; git commit -qm later conflict.txt; ! git revert --no-edit HEAD~`,
  rebaseConflict: `${DIVERGE_SCRIPT}; echo "autostash $SEED" >> b/three.txt; ! git rebase --autostash $other`,
  interactiveRebase: `for n in 1 2 3; do echo "$SEED" > a/step$n.txt; git add a/step$n.txt; git commit -qm "step $n"; done
    GIT_SEQUENCE_EDITOR='sed -i.bak 1s/pick/edit/' git rebase -qi HEAD~3`,
  bisect: 'for n in 1 2 3; do git commit -q --allow-empty -m "$SEED $n"; done; git bisect start HEAD HEAD~3',
  sparse: 'git sparse-checkout set --cone a; mkdir -p c; echo "outside $SEED" > c/new.txt',
  orphan: 'git checkout -q --orphan "orphan-$SEED"',
};

/** Scripts that create uncommitted changes. They run last. */
export const FILE_STEPS = {
  edit: 'echo "$SEED" >> a/two.txt',
  stagedAndEdited: 'echo "staged $SEED" > a/staged.txt; git add a/staged.txt; echo later >> a/staged.txt',
  deletion: 'rm a/one.txt',
  intentToAdd: 'echo "$SEED" > a/intended.txt; git add -N a/intended.txt',
  crlf: String.raw`printf 'x\r\n%s\r\n' "$SEED" > a/crlf.txt; git add a/crlf.txt`,
  modes: 'echo "$SEED" > a/private; chmod 600 a/private; chmod 640 .gitignore; mkdir a/sealed; chmod 700 a/sealed',
  executable: 'chmod 755 a/run.bat',
  skipWorktree: 'git update-index --skip-worktree flagged.txt; echo "$SEED" >> flagged.txt',
  assumeUnchanged: 'git update-index --assume-unchanged assumed.txt; echo "$SEED" >> assumed.txt',
  symlinks: 'ln -s "../$SEED" a/link; ln -s a directory-link',
  oddNames: String.raw`: > 'a/é "q" *'; echo 1 > "$(printf 'a/new\nline')"; echo 2 > "$(printf 'a/\377')" || true`,
  lfsUntracked: 'echo "loose $SEED" > a/loose.bin',
  lfsStaged: 'echo "staged $SEED" > a/staged.bin; git add a/staged.bin; echo "edited $SEED" > a/staged.bin',
  ignored: 'echo "KEY=$SEED" > .env; mkdir -p data/run; echo "$SEED" > data/run/results.csv',
  nested: `git init -q a/nested; (cd a/nested; echo "$SEED" > n; git add n; git commit -qm n; echo stashed >> n; git stash -q
    echo staged >> n; git add n; echo edited >> n)`,
  splitIndex: 'git update-index --split-index',
};

const GIT_STATE_SCRIPT = `git rev-parse --verify -q HEAD || true; git symbolic-ref -q HEAD || true; git ls-files --stage -v
  git --no-optional-locks status --porcelain=v2 -uall; git log --format='%H %s' HEAD 2>/dev/null || true
  git ls-files --stage | grep -v ^160000 | sed 's/^[0-9]* \\([0-9a-f]*\\).*/\\1/' | git cat-file --batch-check | grep -v '^e69de'
  cd "$(git rev-parse --git-dir)"
  for file in MERGE_HEAD MERGE_MSG rebase-merge/* sequencer/* BISECT_LOG; do [ ! -f $file ] || { echo $file; cat $file; }; done`;

/** Returns the bytes and modes under `root`, and the HEAD, index and operation of each repository in it. */
export async function describeWorktree(sandbox, root, { withIgnored = true } = {}) {
  const files = {};
  const visitDirectory = (directory) => {
    for (const name of readdirSync(Buffer.from(`${root}/${directory}`, 'latin1'), 'latin1')) {
      const path = directory + name;
      if (['.git', '.thrum'].includes(name) || (!withIgnored && ['.env', 'data'].includes(path))) continue;
      const fullPath = Buffer.from(`${root}/${path}`, 'latin1');
      const stats = lstatSync(fullPath);
      const content = stats.isSymbolicLink()
        ? readlinkSync(fullPath)
        : stats.isFile()
          ? hash('sha1', readFileSync(fullPath))
          : '';
      files[path] = `${stats.mode.toString(8)} ${content}`;
      if (stats.isDirectory()) visitDirectory(`${path}/`);
    }
  };
  visitDirectory('');
  const repositories = {};
  for (const path of ['.', 'a/library', 'a/nested'].filter((path) => existsSync(`${root}/${path}/.git`))) {
    repositories[path] = await sandbox.sh(
      `${path === '.' ? '' : 'git stash list;'} ${GIT_STATE_SCRIPT}`,
      `${root}/${path}`,
    );
  }
  return { files, repositories };
}
