// The only list of secret patterns, so that memory rejects exactly the texts that messages mask.
// Each quantifier is bounded or is last in its pattern, so that a scan takes linear time.

/** The secret is the group named `secret` if `pattern` has one, or else the whole match. */
type SecretPattern = readonly [description: string, pattern: RegExp];

export const MASK = '[masked]';

/** Requires that no letter or digit precedes a token, except the last character of `\n`, `\r` or `\t`. */
const TOKEN_START = String.raw`(?<![A-Za-z0-9](?<!\\[nrt]))`;
/** Excludes an identifier made of lower-case words, such as the CSS class `sk-fading-circle-dot`. */
const NOT_WORDS = String.raw`(?![a-z]{1,12}(?:[-_]{1,2}[a-z]{1,12}){1,8}(?:-\d{1,3})?(?![\w-]))`;
const SECRET_NAME = '(?:pass(?:word|wd|phrase)|secret|token|(?:api|access|private|secret)[_ -]?key(?:_base)?)';
const VALUE_END = String.raw`(?=[.,;]?(?:[\s"'\x60”)@&]|$))`;
/** Excludes a placeholder or a description of a secret, as in "the token is base64url-encoded". */
const NOT_PLACEHOLDER = `(?!${[
  String.raw`\$[{(]|\{\{|(?:~|\.\.?)/|/(?-i:[a-z]{3,12}|Users)/|process\.env\b|[a-z_.]{1,60}\((?:\)|["'])`,
  String.raw`(?:\$[a-z_]{1,60}|\$(?-i:[A-Z_][A-Z0-9_]{0,60})|<[\w -]{1,60}>|\{\w{1,60}\}|\[masked\]|[*x.…]{1,60})${VALUE_END}`,
  `(?:(?:your[_-])?${SECRET_NAME}|pass|true|false|null|none|undefined)${VALUE_END}`,
  String.raw`\d{1,4}-(?:bit|byte|char|digit|hour|day|min)`,
  String.raw`(?:base(?:32|58|64)(?:url)?|(?:sha|aes|rsa|utf|[her]s)-?\d{1,4}|argon2(?:id)?|pbkdf2|oauth2|ed25519)\b`,
].join('|')})`;

function buildToken(description: string, pattern: RegExp | string): SecretPattern {
  return [description, new RegExp(`${TOKEN_START}(?:${typeof pattern === 'string' ? pattern : pattern.source})`, 'dg')];
}

/** Matches `value` after `prefix`, case-insensitively, unless the value is a placeholder. */
function buildAssignment(description: string, prefix: string, value: RegExp): SecretPattern {
  return [description, new RegExp(`${prefix}${NOT_PLACEHOLDER}(?<secret>${value.source})`, 'dgi')];
}

/** Secrets that are recognized by their own format. */
const TOKEN_PATTERNS: readonly SecretPattern[] = [
  ['a private key', /-----BEGIN [A-Z ]{0,30}PRIVATE KEY[\s\S]*?(?:-----END [A-Z ]{0,50}-----|$)/dg],
  buildToken('an AWS access key', /(?:AKIA|ASIA)[A-Z0-9]{16}\b/),
  ['an AWS secret key', /secret[_ -]?(?:access[_ -]?)?key\W{1,6}(?<secret>[a-z0-9/+]{40})(?![\w/+])/dgi],
  buildToken('a Hugging Face token', /hf_[A-Za-z0-9]{28,}/),
  buildToken('a GitHub token', /(?:gh[pousr]_|github_pat_)[\w-]{16,}/),
  buildToken('a GitLab token', /glpat-[\w-]{16,}/),
  buildToken('an npm token', /npm_[A-Za-z0-9]{28,}/),
  buildToken('an ntfy token', /tk_[A-Za-z0-9]{28,}/),
  buildToken('a Slack token', String.raw`xox[a-z]-[\w-]{10,}|xapp-${NOT_WORDS}[\w-]{16,}`),
  [
    'a webhook address',
    /(?:hooks\.slack\.com\/services|discord(?:app)?\.com\/api\/webhooks)\/(?<secret>\w[\w/-]{7,})/dg,
  ],
  buildToken('a Stripe key', /[sr]k_(?:live|test)_[\w-]{16,}/),
  buildToken('a webhook signing secret', /whsec_[\w+/=-]{16,}/),
  buildToken('a Google API key', /AIza[\w-]{16,}/),
  buildToken('a Google access token', /ya29\.(?:\w\.)?[\w-]{16,}/),
  buildToken('an API key', String.raw`(?<![a-z]-)sk-${NOT_WORDS}[\w-]{16,}`),
  // Requiring an upper-case letter excludes a number that is followed by a hash or a UUID.
  ['a Telegram bot token', /(?<!\d)\d{6,12}:(?=[\w-]{0,33}[A-Z])[\w-]{34,}|(?<!\d)\d{8,10}:[\w-]{35}(?![\w-])/dg],
  ['a JSON web token', /(?<![\w-])eyJ[\w-]{8,4000}\.(?:[\w-]{8,8000}\.[\w-]{8,}|eyJ[\w.-]{8,})/dg],
];

/** `TOKEN_PATTERNS`, plus the secrets that are recognized by a prefix such as `password=`. */
const SECRET_PATTERNS: readonly SecretPattern[] = [
  ...TOKEN_PATTERNS,
  buildAssignment(
    'a bearer token',
    String.raw`\b(?:Bearer|Authorization: Basic) `,
    /(?=[\w.~+/-]{0,100}[\d=])[\w.~+/=-]{12,}/,
  ),
  buildAssignment('a password in an address', String.raw`://[^\s:/@]{0,100}:`, /[^\s/]{1,200}(?=@)/),
  buildAssignment('a password or key', `${SECRET_NAME}["']? ?[=:] ?["']`, /[^"'\n]{4,200}(?=["'])/),
  buildAssignment('a password or key', `${SECRET_NAME}=(?!=)`, /[^\s"'”&]{4,}/),
  // Ordinary text often follows a colon or "is", so the value must contain a digit there.
  buildAssignment(
    'a password or key',
    `${SECRET_NAME}["']?(?: {0,3}[:=] {0,3}| is )(?:["'\`]|(?!["'\`=]))`,
    /(?=[^\s"']{0,100}\d)[^\s"'”`]{7,}/,
  ),
];

/** Returns the description of a secret in `text`, such as "a GitHub token". The result never includes the secret. */
export function findSecretType(text: string): string | undefined {
  return SECRET_PATTERNS.find(([, pattern]) => text.search(pattern) !== -1)?.[0];
}

/** Like `findSecretType`, but matches only token formats. Use it for source code, where `password` is a common name. */
export function findTokenType(text: string): string | undefined {
  return TOKEN_PATTERNS.find(([, pattern]) => text.search(pattern) !== -1)?.[0];
}

/** Replaces each secret in `text` with `MASK`. Overlapping matches become one mask. */
export function maskSecrets(text: string): string {
  const ranges = SECRET_PATTERNS.flatMap(([, pattern]) =>
    Array.from(text.matchAll(pattern), ({ indices }) => indices?.groups?.secret ?? indices?.[0]),
  ).filter((range) => range !== undefined);
  let maskedText = '';
  let copiedLength = 0;
  for (const [startIndex, endIndex] of ranges.sort(([a], [b]) => a - b)) {
    if (startIndex >= copiedLength) maskedText += text.slice(copiedLength, startIndex) + MASK;
    copiedLength = Math.max(copiedLength, endIndex);
  }
  return maskedText + text.slice(copiedLength);
}
