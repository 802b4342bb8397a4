// A custom runtime that uses only the documented contract. It logs the bytes it receives and the texts it submits.
const { spawnSync } = require('node:child_process');
const { appendFileSync } = require('node:fs');

const { ignoreEnterMs = 0, placeholder = '', replacement } = JSON.parse(process.argv[2]);
const appendLog = (kind, text) => appendFileSync('.thrum/custom.jsonl', `${JSON.stringify({ kind, text })}\n`);
const runThrum = (args, input = '') => spawnSync('thrum', args, { input, encoding: 'utf8' }).stdout;
let [draft, pendingInput, pastedAt, isDialogOpen] = ['', '', 0, false];

function drawPrompt() {
  const dimText = draft === '' && placeholder ? `\x1b7\x1b[2m${placeholder}\x1b[0m\x1b8` : '';
  process.stdout.write(
    isDialogOpen ? '\r\x1b[KAllow? (y/n) ' : `\r\x1b[Kmine> ${draft.replaceAll('\n', ' ').slice(-60)}${dimText}`,
  );
}

function submitDraft() {
  const text = replacement ? draft.replace(new RegExp(replacement.pattern), replacement.text) : draft;
  draft = '';
  appendLog('submit', text);
  runThrum(['hook', 'prompt'], JSON.stringify({ prompt: text }));
  if (text === 'compact') appendLog('compact', runThrum(['hook', 'compact']));
  isDialogOpen = text === 'ask';
  drawPrompt();
  runThrum(['hook', isDialogOpen ? 'waiting' : 'stop']);
}

function handleKey(key) {
  if (isDialogOpen) {
    isDialogOpen = false;
    drawPrompt();
    runThrum(['hook', 'stop']);
  } else if (key === '\x15') draft = '';
  else if (key !== '\r') draft += key;
  else if (Date.now() - pastedAt >= ignoreEnterMs) submitDraft();
}

process.stdin.setRawMode(true).setEncoding('utf8');
process.stdin.on('data', (chunk) => {
  appendLog('bytes', chunk);
  for (pendingInput += chunk; pendingInput !== '' && !'\x1b[200~'.startsWith(pendingInput);) {
    const pasteEnd = pendingInput.startsWith('\x1b[200~') ? pendingInput.indexOf('\x1b[201~') : undefined;
    if (pasteEnd === -1) return;
    if (pasteEnd === undefined) handleKey(pendingInput[0]);
    else [draft, pastedAt] = [draft + pendingInput.slice(6, pasteEnd), Date.now()];
    pendingInput = pendingInput.slice(pasteEnd === undefined ? 1 : pasteEnd + 6);
  }
  drawPrompt();
});
appendLog('briefing', runThrum(['prime']));
drawPrompt();
runThrum(['hook', 'ready']);
