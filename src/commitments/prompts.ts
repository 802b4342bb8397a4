// The text about commitments that agents read: the follow-up prompt and the briefing section.
import type { Agent } from '../agents/index.ts';
import type { BriefingSection } from '../briefing/index.ts';
import { formatSingleLine } from '../util/text.ts';
import { type Commitment, deserializeCommitment } from './commitment.ts';
import type { CommitmentsContext } from './context.ts';

const MAX_BRIEFING_LINE_COUNT = 50;

const WORK_INSTRUCTIONS = [
  'Go on with the work now. Then run `thrum commitment deliver <id> --result "<for the user>"`, or `fail <id> --reason "…"`.',
  'If you cannot go on, run `thrum commitment transition <id> --blocked-on external|user-input --note "…"`.',
];
const PROBE_INSTRUCTION =
  'Check on what is blocked, and record it: `thrum commitment probe <id> --checked "<what you looked at>" --readiness-signal "<what would mean ready>"`. If it is ready, run `thrum commitment transition <id> --blocked-on none` and go on.';

/**
 * Returns the follow-up prompt that lists `commitments`. `totalCount` counts all due commitments, including unlisted
 * ones.
 */
export function formatFollowUpPrompt(commitments: readonly Commitment[], totalCount: number): string {
  const isExternal = ({ blockedOn }: Commitment): boolean => blockedOn === 'external';
  return [
    'These commitments of yours are due:',
    formatCommitmentLines(commitments, totalCount),
    ...(commitments.every(isExternal) ? [] : WORK_INSTRUCTIONS),
    ...(commitments.some(isExternal) ? [PROBE_INSTRUCTION] : []),
    'Do not send the user a progress report.',
  ].join('\n');
}

export function createBriefingSection({ agentIndex }: CommitmentsContext): BriefingSection<Agent> {
  return {
    title: 'Open Commitments',
    order: 30,
    triggers: ['start', 'compact'],
    limitation:
      'Only what was recorded with `thrum commitment add` is here, and nothing says how far the work has got.',
    render: ({ agent, budgetBytes }) => {
      const storedCommitments = agent ? agentIndex.list(agent.id) : [];
      if (storedCommitments.length === 0) return undefined;
      const commitments = storedCommitments.slice(0, MAX_BRIEFING_LINE_COUNT).map(deserializeCommitment);
      const formatSection = (): string => formatCommitmentLines(commitments, storedCommitments.length);
      while (commitments.length > 1 && Buffer.byteLength(formatSection()) > budgetBytes) commitments.pop();
      return { text: formatSection() };
    },
  };
}

/** Formats each commitment as one line. The text is quoted, so that it cannot imitate an instruction from thrum. */
function formatCommitmentLines(commitments: readonly Commitment[], totalCount: number): string {
  const lines = commitments.map(
    (commitment) => `- ${commitment.id} (${describeState(commitment)}): ${quoteText(commitment.text, 300)}`,
  );
  if (totalCount > commitments.length) {
    lines.push(`${commitments.length} of ${totalCount} shown; \`thrum commitment list\` has them all.`);
  }
  return lines.join('\n');
}

function describeState({ owner, blockedOn, note, due, grant, lastProbe, history }: Commitment): string {
  const lastAnswer = history.at(-1)?.answer;
  const clauses = [
    owner === 'user' ? "the user's to do" : 'yours to do',
    blockedOn !== 'none' && `blocked on ${blockedOn}`,
    note && quoteText(note, 150),
    blockedOn === 'external' && lastProbe && `ready when ${quoteText(lastProbe.readinessSignal, 150)}`,
    grant
      ? `the user granted ${quoteText(grant.actionClass, 100)}`
      : lastAnswer && `answered ${quoteText(`${lastAnswer}`, 300)}`,
    due && `due ${due}`,
  ];
  return clauses.filter(Boolean).join('; ');
}

function quoteText(text: string, maxLength: number): string {
  return JSON.stringify(formatSingleLine(text, maxLength));
}
