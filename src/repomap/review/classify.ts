import { formatCount, formatSingleLine } from '../../util/text.ts';
import { findDialect, findUnparsedLanguage, getDirectory, isTestPath } from '../languages/paths.ts';
import type { FileReport, MapResult } from '../schemas.ts';

export interface FileChange {
  path: string;
  /** The added and removed lines. */
  lines: string[];
  /** The first line of each function, class or block that contains a changed line. */
  enclosingLines: string[];
  isBinary: boolean;
}

interface RiskRule {
  topic: string;
  /** Matched against the words of the file's path. */
  path: RegExp;
  /** Matched against the words of the changed lines and of their enclosing lines. */
  code: RegExp;
  /** Matched against the unmodified text of each changed line. */
  syntax?: RegExp;
}

const RISK_RULES: readonly RiskRule[] = [
  {
    topic: 'auth',
    path: /\b(o?auth[nz]?|authenticat\w+|authori[sz]\w+|log ?in|log ?out|sign ?(in|up)|sessions?|passwords?|credentials?|permissions?|jwt|sso|saml|oidc|rbac|acl|csrf|crypto|security|secrets?)\b/,
    code: /\b(o?auth[nz]?|authenticat\w+|(un)?authori[sz]\w+|login|passw(or)?ds?|credentials?|permissions?|jwt|jsonwebtoken|bcrypt|scrypt|argon|csrf|hmac|bearer|is (admin|staff|superuser)|(has|user|require|check) roles?|roles? admin|(log|sign|logged|signed) (in|out) user|logout|(en|de)crypt\w*|verify signature|api key|(access|refresh|session|id|verify) token|(client|app) secret|set cookie)\b/,
  },
  {
    topic: 'concurrency',
    path: /\b(concurren\w+|mutex|locks?|locking|semaphores?|threads?|threading|atomics?|workers?)\b/,
    code: /\b(\w*mutex|semaphore|atomics?|errgroup|sync (once|map|cond)|(process pool|concurrent futures)|threading|multiprocessing|worker threads|shared array buffer|wait group|thread pool|r?(un)?lock|concurrency|promise (race|any)|asyncio (gather|create task))\b/,
    syntax:
      /^go\s+(func\b|[\w.]+\()|\bchan(<-)? [\w*[]|<-chan\b|^(case .*|[\w.]+ |.*= )?<- ?[\w.]+|\bThread\(|\bnew Worker\(|\bFOR UPDATE\b/,
  },
  {
    topic: 'money',
    path: /\b(pay|payments?|payouts?|payroll|billing|invoices?|checkout|refunds?|prices?|pricing|currenc(y|ies)|money|stripe|wallets?|ledger|tax(es)?|charges?)\b/,
    code: /\b(payments?|payouts?|billing|invoices?|refunds?|prices?|pricing|currenc(y|ies)|money|stripe|paypal|cents|usd|eur|tax(es)?|discounts?|balances?|subtotal|charge (card|customer)|credit card)\b/,
  },
  {
    topic: 'a data migration',
    path: /\b(migrations?|migrate|backfill|alembic|prisma|sql)\b/,
    code: /\b((alter|drop|create|truncate|rename) table|(add|drop|rename|alter) column|backfill|migrations?|delete from|(create|drop) (unique )?index)\b/,
    syntax: /\bUPDATE \S+ SET\b/,
  },
];

const MIN_HUB_IMPORTER_COUNT = 10;
/** The lower threshold for a file in `summary.hubs`, so that a small repository has hubs too. */
const MIN_TOP_HUB_IMPORTER_COUNT = 4;
const LARGE_CHANGE_LINE_COUNT = 400;
/** A change is wide if its file count and its directory count both reach the thresholds of one entry. */
const WIDE_CHANGE_THRESHOLDS = [
  { fileCount: 20, directoryCount: 1 },
  { fileCount: 10, directoryCount: 3 },
];
const DOCUMENTATION_PATTERN =
  /\.(md|markdown|rst|adoc|png|jpe?g|gif|webp|ico|svg|woff2?)$|(^|\/)(LICEN[CS]E|NOTICE|AUTHORS|README|CHANGELOG)$/i;
const PLAIN_TEXT_PATTERN = /(?<!(requirements|constraints)([^/]*\/)?[^/]*|CMakeLists)\.txt$|\.(s?css|less|snap)$/;

/** Returns each reason why `changes` need the tier `high`. An empty list means `low`. */
export function listHighTierReasons(changes: readonly FileChange[], { summary, fileReports }: MapResult): string[] {
  const reportsByPath = new Map(fileReports.map((report) => [report.path, report]));
  const reasons = changes.flatMap((change) => {
    const report = reportsByPath.get(change.path);
    const importerCount = report?.imported_by.length ?? 0;
    const isTopHub = summary.hubs.some(({ path }) => path === change.path);
    const isHub = importerCount >= (isTopHub ? MIN_TOP_HUB_IMPORTER_COUNT : MIN_HUB_IMPORTER_COUNT);
    return [
      ...(isHub ? [`is a hub, with at least ${importerCount} importers`] : []),
      ...listFileRisks(change, report),
    ].map((reason) => `${formatSingleLine(change.path)} ${reason}`);
  });
  const lineCount = countChangedLines(changes);
  const directoryCount = new Set(changes.map(({ path }) => getDirectory(path))).size;
  const isWide = WIDE_CHANGE_THRESHOLDS.some(
    (threshold) => changes.length >= threshold.fileCount && directoryCount >= threshold.directoryCount,
  );
  if (lineCount >= LARGE_CHANGE_LINE_COUNT && isWide) {
    const directories = `${directoryCount} ${directoryCount === 1 ? 'directory' : 'directories'}`;
    reasons.push(
      `The change is large and wide: ${lineCount} lines in ${formatCount(changes.length, 'file')} and ${directories}`,
    );
  }
  return reasons;
}

export function countChangedLines(changes: readonly FileChange[]): number {
  return changes.reduce((total, { lines }) => total + lines.length, 0);
}

function listFileRisks(
  { path, lines, enclosingLines, isBinary }: FileChange,
  report: FileReport | undefined,
): string[] {
  if (DOCUMENTATION_PATTERN.test(path)) return [];
  const isPlainText = PLAIN_TEXT_PATTERN.test(path) || (isTestPath(path) && /\.(json|ya?ml|csv)$/.test(path));
  const pathWords = normalizeWords(path);
  const codeWords = isPlainText ? '' : normalizeWords([...lines, ...enclosingLines].join('\n'));
  const risks = RISK_RULES.flatMap((rule) => {
    const match =
      (rule.path.exec(pathWords) ?? rule.code.exec(codeWords))?.[0] ??
      lines.find((line) => rule.syntax?.test(line.trimStart()));
    return match === undefined ? [] : [`touches ${rule.topic} ("${formatSingleLine(match, 40)}")`];
  });
  if (isBinary) return [...risks, 'cannot be classified: it is binary, too large or not a regular file'];
  if (isPlainText) return risks;
  if (!findDialect(path)) {
    return [...risks, `cannot be classified: ${findUnparsedLanguage(path) ?? 'this kind of file'} is not parsed`];
  }
  return report?.exists && report.unread
    ? [...risks, `cannot be classified: ${formatSingleLine(report.unread)}`]
    : risks;
}

/**
 * Splits the identifiers in `text` into lowercase words: `verifyJWTToken` becomes `verify jwt token`. The rules match
 * complete words, so that `author` does not match `auth`.
 */
function normalizeWords(text: string): string {
  return text
    .replace(/([a-z])(?=[A-Z])|([A-Z])(?=[A-Z][a-z])/g, '$1$2 ')
    .replace(/[^A-Za-z\n]+/g, ' ')
    .toLowerCase();
}
