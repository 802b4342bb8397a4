import { Document, isMap, Lexer, parseDocument, type ScalarTag, visit } from 'yaml';
import { getErrorMessage, ThrumError } from '../../util/errors.ts';

export type FrontMatter = Record<string, unknown>;

const FRONT_MATTER_PATTERN =
  /^(\uFEFF?(?:[ \t]*\r?\n)*---[ \t]*\r?\n)((?:[^\n]*\n)*?)((?:---|\.\.\.)[ \t]*(?:\r?\n|$))/;
const UNCLOSED_PATTERN = /^\uFEFF?---[ \t]*\r?\n[\w-]+:/;
const PLAIN_LINE_PATTERN =
  /^([a-z_]+): (?!(?:null|Null|NULL)$)([\p{L}\p{N}/](?:[^\p{C}\p{Z}:]|:(?=\S)| (?=[^\s#]))*)$/u;
const MAX_TOKEN_COUNT = 20_000;
const STRINGIFY_OPTIONS = { lineWidth: 0, flowCollectionPadding: false };

/** Serializes a number as its source text. YAML would turn `007` into 7, and round a commit id such as `12e4567`. */
const VERBATIM_NUMBER_TAG: ScalarTag = {
  tag: '!verbatim',
  default: true,
  identify: (value) => value instanceof String,
  resolve: (text) => text,
  stringify: ({ value }) => String(value),
};

/**
 * Splits `text` into its front matter and its body. Every scalar except null is a string, so that a title such as
 * `1.10` is preserved. Throws `bad_note` if the front matter is invalid.
 */
export function parseFrontMatter(text: string): { fields: FrontMatter; body: string } {
  const [block, , yaml = ''] = FRONT_MATTER_PATTERN.exec(text) ?? [];
  if (block !== undefined) return { fields: parsePlainLines(yaml) ?? parseYaml(yaml), body: text.slice(block.length) };
  if (/^\uFEFF?---[ \t]*\r(?!\n)/.test(text)) throw createSyntaxError('lines end in CR; expected LF or CRLF');
  if (UNCLOSED_PATTERN.test(text))
    throw createSyntaxError('the file ends inside the block; expected a closing "---" line');
  return { fields: {}, body: text };
}

/** Returns the text of a new file with `fields` and `body`. Fields that are `null` or `undefined` are omitted. */
export function prependFrontMatter(fields: FrontMatter, body: string): string {
  const entries = Object.entries(fields).filter(([, value]) => value !== undefined && value !== null);
  return `---\n${new Document(Object.fromEntries(entries)).toString(STRINGIFY_OPTIONS)}---\n${body}`;
}

/**
 * Sets `fields` in the front matter of `text`: `null` removes a key, and `undefined` is ignored. Preserves the body,
 * the other keys, comments, line endings and any BOM.
 */
export function editFrontMatter(text: string, fields: FrontMatter): string {
  const newline = /\r?\n/.exec(text)?.[0] ?? '\n';
  const bom = text.startsWith('\uFEFF') ? '\uFEFF' : '';
  const [block = bom, opener = `${bom}---${newline}`, yaml = '', closer = `---${newline}`] =
    FRONT_MATTER_PATTERN.exec(text) ?? [];
  const options = { customTags: [VERBATIM_NUMBER_TAG], prettyErrors: false };
  const document = parseDocument(yaml.replaceAll('\r\n', '\n'), options);
  visit(document, {
    Scalar: (_, node) => {
      if (typeof node.value === 'number' && !node.tag) node.value = new String(node.source);
    },
  });
  for (const [key, value] of Object.entries(fields)) {
    if (value === undefined) continue;
    if (value !== null) document.set(key, document.createNode(value));
    else if (document.has(key)) document.delete(key);
  }
  return opener + document.toString(STRINGIFY_OPTIONS).replaceAll('\n', newline) + closer + text.slice(block.length);
}

/**
 * Parses `yaml` if each line is `key: plain scalar`, and returns `undefined` otherwise. Most notes qualify, and the
 * YAML parser would dominate their load time.
 */
function parsePlainLines(yaml: string): FrontMatter | undefined {
  const fields = new Map<string, string>();
  for (const line of yaml.split('\n').slice(0, -1)) {
    const [, key, value] = (line.length < 2000 && PLAIN_LINE_PATTERN.exec(line)) || [];
    if (key === undefined || value === undefined || fields.has(key)) return undefined;
    fields.set(key, value);
  }
  return Object.fromEntries(fields);
}

function parseYaml(yaml: string): FrontMatter {
  if (exceedsTokenLimit(yaml)) throw createSyntaxError('the block exceeds the limit of 20,000 YAML tokens');
  const source = yaml.replaceAll('\r\n', '\n');
  try {
    const document = parseDocument(source, {
      schema: 'failsafe',
      customTags: ['null'],
      prettyErrors: false,
      logLevel: 'error',
    });
    const [error] = document.errors;
    if (error) throw new Error(`${error.message} (line ${source.slice(0, error.pos[0]).split('\n').length + 1})`);
    if (document.contents === null || isMap(document.contents)) return document.toJS() ?? {};
    throw new Error('the YAML is a scalar or a list; expected "key: value" lines');
  } catch (error) {
    throw createSyntaxError(error instanceof RangeError ? 'the YAML is nested too deeply' : getErrorMessage(error));
  }
}

/**
 * Returns whether `yaml` has more than `MAX_TOKEN_COUNT` tokens. The limit exists because parsing time is quadratic in
 * the key count. A scalar of any length is at most two tokens.
 */
function exceedsTokenLimit(yaml: string): boolean {
  return yaml.length > MAX_TOKEN_COUNT && !Iterator.from(new Lexer().lex(yaml)).drop(MAX_TOKEN_COUNT).next().done;
}

function createSyntaxError(reason: string): ThrumError {
  return new ThrumError('bad_note', `The front matter is invalid: ${reason}.`, 'Correct the file in an editor.');
}
