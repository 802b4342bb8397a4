// Preloaded into the supervisor. Counts the steps that modify state: store commits, renames and git commands that
// write. At the `step` in the JSON file `CRASH_PLAN`, fills the disk, or kills the supervisor and its git processes.
const childProcess = require('node:child_process');
const fs = require('node:fs');

const READ_ONLY_COMMAND_PATTERN =
  /\b(rev-parse|rev-list|status|ls-files|ls-tree|for-each-ref|symbolic-ref|merge-base|merge-tree|diff-tree|cat-file|log|var|list|check-ref-format|config)\b/;
const planPath = process.env.CRASH_PLAN;
const gitProcesses = new Set();
let stepCount = 0;

function fillDisk(path) {
  const descriptor = fs.openSync(path, 'a');
  try {
    for (const block = Buffer.alloc(2 ** 20); ;) fs.writeSync(descriptor, block);
  } catch (error) {
    if (error.code !== 'ENOSPC') throw error;
  } finally {
    fs.closeSync(descriptor);
  }
}

function countStep(description) {
  const plan = fs.existsSync(planPath) ? JSON.parse(fs.readFileSync(planPath, 'utf8')) : undefined;
  stepCount = plan ? stepCount + 1 : 0;
  if (stepCount !== plan?.step) return;
  fs.writeFileSync(`${planPath}.fired`, description);
  fs.rmSync(planPath);
  stepCount = 0;
  if (plan.fillerPath) return fillDisk(plan.fillerPath);
  for (const child of gitProcesses) child.kill('SIGKILL');
  process.kill(process.pid, 'SIGKILL');
}

if (/supervisor\.cjs$/.test(process.argv[1] ?? '')) {
  const { fdatasyncSync, renameSync } = fs;
  const { spawn } = childProcess;
  fs.fdatasyncSync = (descriptor) => {
    fdatasyncSync(descriptor);
    countStep('after a commit');
  };
  fs.renameSync = (source, destination) => {
    renameSync(source, destination);
    // The atomic replacement of a small file is not counted, because a fault at the next step tests the same state.
    if (!/\.tmp$/.test(String(source)) || /trash/.test(String(source))) countStep(`after a rename to ${destination}`);
  };
  childProcess.spawn = (file, args, options) => {
    const child = spawn(file, args, options);
    if (file !== 'git') return child;
    gitProcesses.add(child.once('exit', () => gitProcesses.delete(child)));
    const command = args.slice(2).join(' ');
    if (!READ_ONLY_COMMAND_PATTERN.test(command)) child.once('spawn', () => countStep(`during git ${command}`));
    return child;
  };
}
