import { createHookSettingsEdit } from '../../src/install/hook-settings.ts';
import { createBlockEdit, formatHtmlComment } from '../../src/install/text-edits.ts';
import { findDeniedTerm } from '../../src/memory/moderation.ts';
import { extractFirstSentence } from '../../src/memory/note.ts';
import { editFrontMatter } from '../../src/memory/notes/front-matter.ts';
import { parseNote } from '../../src/memory/notes/parse.ts';
import { tokenizeText } from '../../src/memory/notes/search.ts';
import { reviseState } from '../../src/memory/project/revision.ts';
import { parseMessageIds } from '../../src/messages/envelope.ts';
import { maskCredentials, notificationsConfigSection } from '../../src/notifications/config.ts';
import { detectSignals } from '../../src/notifications/moderation.ts';
import { parseChecks } from '../../src/repomap/checks/discovery.ts';
import { go } from '../../src/repomap/languages/go.ts';
import { python } from '../../src/repomap/languages/python.ts';
import { listHighTierReasons } from '../../src/repomap/review/classify.ts';
import { claudeRuntime } from '../../src/runtimes/claude/adapter.ts';
import { parseStandardHookPayload } from '../../src/runtimes/claude/hooks.ts';
import { codexRuntime } from '../../src/runtimes/codex/adapter.ts';
import { geminiRuntime } from '../../src/runtimes/gemini/adapter.ts';
import { listPatchedFiles } from '../../src/runtimes/hook-formats.ts';
import { opencodeRuntime } from '../../src/runtimes/opencode/adapter.ts';
import { parseCursorLine } from '../../src/runtimes/screen.ts';
import { fingerprintCitedFiles } from '../../src/snapshots/capture.ts';
import { extractHeadline } from '../../src/snapshots/sections.ts';
import { encodeHeader, encodeLine, parseJournal } from '../../src/store/journal.ts';
import { createGlobMatcher } from '../../src/util/glob.ts';
import { findSecretType } from '../../src/util/secrets.ts';
import { parseDuration } from '../../src/util/time.ts';

const splitTokens = (tokens) => tokens.split('¦');
const COMMON_TOKENS = splitTokens(' ¦  ¦\t¦\n¦\r\n¦\r¦\u2028¦\u00A0¦\uFEFF¦a¦A¦1¦é¦日¦😀¦.¦-¦_¦:¦/¦\\¦"¦\'¦*¦#');
const MARKDOWN_TOKENS = splitTokens('## ¦# ¦**¦__¦`¦```¦~~~¦<!--¦-->¦---\n¦===¦- ¦1. ¦|¦: ¦：¦ — ¦(¦[[¦]]¦\n\n');
const YAML_TOKENS = splitTokens(
  '---\n¦k: ¦kind: ¦as_of: ¦aliases: ¦conflicts: ¦never_store: ¦- ¦[¦]¦{¦}¦,¦&a ¦*a ¦|\n¦? ¦!!¦<<: ',
);
const SHELL_TOKENS = splitTokens(
  '<<¦<<E\n¦E\n¦$(¦(¦)¦}}¦`¦${{¦;¦&&¦>¦=¦cd a;¦npm run ¦npm exec ¦make ¦node ¦tsc ¦concurrently ¦--¦a.js¦\\\n',
);
const SECRET_TOKENS = splitTokens(
  'password¦token¦=¦ is ¦Bearer ¦://¦@¦eyJ¦sk-¦AKIA¦-----BEGIN PRIVATE KEY-----¦12345678¦THRUM_¦you ',
);
const SCREEN_TOKENS = splitTokens(
  '\x1b[¦\x1b]¦2m¦0m¦;¦❯¦›¦>¦│¦┃¦─────¦╭¦╰¦▀¦▄¦● 1. ¦1. Yes¦Do you want to¦esc¦Allow once',
);
const STATE_TOKENS = [
  ...splitTokens(
    '## Next Steps\n¦## Recent Sessions\n¦Last Updated:¦Authored-against:¦Session ¦2027-01-04¦| a | ok |\n',
  ),
  '## Architecture Health\n| Area | Date |\n|-|-|\n',
];
export const STATE_CHANGE = {
  sections: { next: '- New' },
  healthRows: ['a | ok'],
  indexLine: '- #1',
  date: '2027-01-04',
  authoredAgainst: 'abc',
};

const NOTIFICATIONS_CONFIG = notificationsConfigSection.parse({});
const RUNTIMES = [claudeRuntime, codexRuntime, geminiRuntime, opencodeRuntime];

const parseNoteText = (text) => parseNote(Buffer.from(text), { id: 'n', isGlobal: false, modifiedAtMs: 0 });
const createRoundTrip = (edit) => (text) => edit.remove(edit.add(text));
const defineParser = (tokens, parse, options = {}) => ({ tokens: [...COMMON_TOKENS, ...tokens], parse, ...options });

/**
 * thrum's parsers, each with the tokens that are significant to it. `parse` may throw a `ThrumError`, or an error that
 * matches `expectedErrorPattern`, which its caller reports. `maxLength` is set if its input is always bounded.
 */
export const PARSERS = {
  snapshot: defineParser([...MARKDOWN_TOKENS, ...splitTokens('§¦## 1. ¦## 2. ¦2. ¦Section ¦N/A')], extractHeadline),
  'cited files': defineParser(splitTokens('`¦..¦:1¦#L¦file'), (text) =>
    fingerprintCitedFiles(import.meta.dirname, text),
  ),
  'note body': defineParser(MARKDOWN_TOKENS, (text) => [
    parseNoteText(`x\n${text}`),
    extractFirstSentence(text),
    tokenizeText(text),
  ]),
  'note front matter': defineParser(YAML_TOKENS, (text) => {
    const file = `---\n${text}\n---\n`;
    parseNoteText(file);
    return parseNoteText(editFrontMatter(file, { status: 'retired' }));
  }),
  'project state': defineParser([...MARKDOWN_TOKENS, ...STATE_TOKENS], (text) => reviseState(text, STATE_CHANGE)),
  'project update': defineParser([...MARKDOWN_TOKENS, ...STATE_TOKENS], (text) =>
    reviseState('# P\n', { ...STATE_CHANGE, sections: { summary: text }, healthRows: [`a | ${text}`] }),
  ),
  'secrets and denied terms': defineParser(SECRET_TOKENS, (text) => [
    findSecretType(text),
    findDeniedTerm(text, ['aa', '日日']),
  ]),
  'message for the user': defineParser(SECRET_TOKENS, (text) => [
    maskCredentials(text, NOTIFICATIONS_CONFIG),
    detectSignals(text),
  ]),
  duration: defineParser(splitTokens('h¦min¦,¦ and ¦PT¦9999999999'), parseDuration),
  journal: defineParser([encodeHeader(0), encodeLine({ number: 1 }), '{"crc":"', '}'], (text) =>
    parseJournal(
      'journal',
      text.split(/(?<=\n)/).map((line) => Buffer.from(line)),
    ),
  ),
  'AGENTS.md': defineParser(
    [...MARKDOWN_TOKENS, ...['begin', 'end', 'user:begin', 'user:end'].map((name) => `\n<!-- thrum:${name} -->\n`)],
    createRoundTrip(createBlockEdit('AGENTS.md', 'Ours.', formatHtmlComment)),
    { expectedErrorPattern: /expected one line/ },
  ),
  'hook settings': defineParser(
    splitTokens('{¦}¦[¦]¦,¦null¦{"hooks":¦{"SessionStart":[¦"a":'),
    createRoundTrip(createHookSettingsEdit({ path: 'settings.json', timeout: 15 }, undefined, '/bin')),
    { expectedErrorPattern: /JSON|expected an array|duplicate key|rounded/ },
  ),
  'shell script': defineParser(SHELL_TOKENS, (text) => parseChecks('.husky/pre-commit', text)),
  Makefile: defineParser([...SHELL_TOKENS, ...splitTokens('a:¦\n\t¦a=¦$(a)¦define a\n¦endef\n¦.ONESHELL:\n')], (text) =>
    parseChecks('Makefile', text),
  ),
  'CI file': defineParser([...YAML_TOKENS, ...splitTokens('script: ¦jobs: ¦steps: ¦run: ¦<<¦>>')], (text) => [
    parseChecks('.gitlab-ci.yml', text),
    parseChecks('.github/workflows/ci.yml', text),
  ]),
  glob: defineParser(splitTokens('**¦**/¦*a¦?¦[¦]¦{¦}¦,¦(¦)¦!¦+(¦*(¦|¦{1..9}'), (text) =>
    createGlobMatcher(text)('src/cart/total.test.ts'),
  ),
  'changed line': defineParser(splitTokens('go ¦case ¦= ¦<-¦UPDATE ¦mutex¦auth'), (text) =>
    listHighTierReasons([{ path: 'a.go', lines: text.split('\n'), enclosingLines: [] }], {
      summary: { hubs: [] },
      fileReports: [],
    }),
  ),
  Python: defineParser(splitTokens('import ¦from ¦ as ¦,¦(¦)¦import_module(¦try:¦def '), python.scanImports, {
    maxLength: 8000,
  }),
  Go: defineParser(splitTokens('package a\n¦import ¦(¦)¦func ¦//¦/*'), go.scanImports, { maxLength: 8000 }),
  prompt: defineParser(splitTokens('@¦>¦[thrum message m_¦ from ¦*** Add File: ¦resets ¦pm'), (text) => [
    parseMessageIds(text),
    claudeRuntime.escapeInput(text, import.meta.dirname),
    listPatchedFiles(text),
    parseStandardHookPayload(
      { hook_event_name: 'StopFailure', error: 'rate_limit', last_assistant_message: text },
      { nowMs: 0 },
    ),
  ]),
  screen: defineParser(
    SCREEN_TOKENS,
    (text) => [...RUNTIMES.map((runtime) => runtime.parseScreen(text)), parseCursorLine(text)],
    { maxLength: 2000 },
  ),
};
