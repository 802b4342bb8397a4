// The `scripted` runtime: a terminal program without a model, for the demo, tests and benchmarks. It implements the
// contract of a custom runtime, and calls the supervisor in-process to avoid starting Node for each hook.
import { spawn } from 'node:child_process';
import { appendFileSync, mkdirSync } from 'node:fs';
import { runHook } from '../client/hook.ts';
import { runAndCapture } from '../client/socket-client.ts';
import { createInvocation, stdio } from '../client/stdio.ts';
import { getErrorMessage } from '../util/errors.ts';
import { sanitizeText } from '../util/text.ts';
import { CLEAR_LINE, InputBox } from './input-box.ts';

/** Matches a task's `!command` or a resume plan's "Run `command`". Quoted text, such as mail, does not match. */
const COMMAND_PATTERN = /^!(.+)$|^(?:\d+\. )?Run `(.+)`\.?$/gm;
/** Matches a briefing that has a section to act on. */
const ACTIONABLE_BRIEFING_PATTERN = /^# (Notice|Previous Session Context|Your Task|Unread Mail)$/m;
const TRANSCRIPT_DIRECTORY = `${process.cwd()}/.thrum/scripted`;

main();

function main(): void {
  const inputBox: InputBox = new InputBox((text) => {
    lastTurn = lastTurn.then(() => runTurn(inputBox, text, 'prompt'));
  });
  let lastTurn = startSession(inputBox).catch((error) => {
    printLine(getErrorMessage(error));
    process.exit(1);
  });
}

async function startSession(inputBox: InputBox): Promise<void> {
  printLine(
    'thrum scripted runtime: no AI. It runs `!command` lines, /thrum:sleep, /ask and /exit, and records all else.',
  );
  const briefing = await runThrum(['prime']);
  appendToTranscript('briefing', briefing);
  printLine(`Read a briefing of ${briefing.length} characters.`);
  inputBox.drawPrompt();
  await sendHook('ready');
  if (ACTIONABLE_BRIEFING_PATTERN.test(briefing)) await runTurn(inputBox, briefing, 'briefing');
}

async function runTurn(inputBox: InputBox, text: string, source: 'prompt' | 'briefing'): Promise<void> {
  if (text === '/exit') return runThrum(['session', 'end']).then(() => process.exit(0));
  if (source === 'prompt') appendToTranscript('prompt', text);
  await sendHook('prompt', { prompt: text });
  const [, command, extendedSuffix] = /^\/thrum:(sleep|restart)(-extended)?\b/m.exec(text) ?? [];
  if (command && source === 'prompt') {
    await runWithSnapshot(command, extendedSuffix ? ['--extended'] : []).catch((error) =>
      printLine(getErrorMessage(error)),
    );
  }
  for (const [, taskCommand, planCommand] of text.matchAll(COMMAND_PATTERN)) {
    await runShellCommand(taskCommand ?? planCommand ?? '');
  }
  if (text.startsWith('/ask ')) await askQuestion(inputBox, text.slice('/ask '.length));
  inputBox.drawPrompt();
  await sendHook('stop');
}

async function askQuestion(inputBox: InputBox, question: string): Promise<void> {
  const answer = inputBox.showDialog(question);
  await sendHook('native', { type: 'waiting', asks: question });
  appendToTranscript('answer', await answer);
  await sendHook('native', { type: 'answered' });
}

/** Runs `thrum sleep` or `thrum restart` with a snapshot that has placeholder text in each section. */
async function runWithSnapshot(command: string, flags: string[]): Promise<void> {
  const outline = await runThrum(['snapshot', 'outline', ...flags]);
  const snapshot = outline
    .replace(/^[^#]*/, '')
    .replace(/<!--.*?-->/gs, 'N/A: written by a script, which has no thoughts.');
  await runThrum([command, ...flags, '--file', '-'], snapshot);
}

function runShellCommand(command: string): Promise<void> {
  printLine(`$ ${command}`);
  return new Promise((resolve) => {
    const child = spawn('/bin/sh', ['-c', command], { stdio: ['ignore', 'inherit', 'inherit'] });
    child.on('error', () => resolve()).on('exit', () => resolve());
  });
}

/** Returns the stdout of the thrum command `argv`. Throws its stderr if the exit code is not 0. */
async function runThrum(argv: string[], stdin = ''): Promise<string> {
  const { exit, stdout, stderr } = await runAndCapture(createInvocation(argv), { stdin });
  if (exit !== 0) throw new Error(stderr);
  return stdout;
}

async function sendHook(event: string, payload?: object): Promise<void> {
  await runHook(createInvocation(['hook', event]), payload ? JSON.stringify(payload) : '');
}

function appendToTranscript(kind: 'briefing' | 'prompt' | 'answer', text: string): void {
  const path = `${TRANSCRIPT_DIRECTORY}/${process.env.THRUM_AGENT}.jsonl`;
  try {
    mkdirSync(TRANSCRIPT_DIRECTORY, { recursive: true });
    appendFileSync(path, `${JSON.stringify({ kind, at: Date.now(), text })}\n`);
  } catch (error) {
    printLine(`Could not append the ${kind} to ${path}: ${getErrorMessage(error)}`);
  }
}

function printLine(text: string): void {
  stdio.out(`${CLEAR_LINE}${sanitizeText(text)}\n`);
}
