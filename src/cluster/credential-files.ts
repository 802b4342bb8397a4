import { findTokenType } from '../util/secrets.ts';

const MAX_SCANNED_BYTES = 4 * 2 ** 20;
const TEMPLATE_PATH_PATTERN = /[._-](example|sample|template|dist|defaults)(\.\w+)?$|\.pub$/i;
const CREDENTIAL_PATH_PATTERN = new RegExp(
  [
    /(^|\/)\.(ssh|aws|gnupg|kube)\//,
    /(^|\/)\.(env([._-][^/]*)?|envrc|netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials|dev\.vars)$/,
    /\.(env|pem|key|p12|pfx|p8|jks|keystore|kdbx|ppk|creds|nk|tfvars|tfstate)$/,
    /(^|\/)(id_(rsa|dsa|ecdsa|ed25519)(_\w+)?|kubeconfig)$/,
    /(^|\/)\.?(credentials|secrets?|service[_-]?account[^/]*|client_secret[^/]*)(\.(json|ya?ml|toml|ini|txt|xml))?$/,
  ]
    .map(({ source }) => source)
    .join('|'),
  'i',
);

/** Returns whether `path` is a typical name of a credential file, or `content` contains a known type of key or token. */
export function isCredentialFile(path: string, content: Buffer): boolean {
  if (CREDENTIAL_PATH_PATTERN.test(path) && !TEMPLATE_PATH_PATTERN.test(path)) return true;
  const text = content.toString('latin1', 0, MAX_SCANNED_BYTES);
  // In a UTF-16 file every second byte of a token is zero, so the text is scanned again without those bytes.
  return (
    findTokenType(text) !== undefined || (text.includes('\0') && findTokenType(text.replaceAll('\0', '')) !== undefined)
  );
}
