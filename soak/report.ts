import { formatTable } from '../src/util/table.ts';
import type { RunRecord } from './record.ts';

export function formatReport(record: RunRecord): string {
  const { agents, messages, commitments, notes, faults, refusals, findings, commands } = record;
  const acknowledged = new Map([
    ['snapshots', agents.reduce((sum, { snapshots }) => sum + snapshots.length, 0)],
    ['saved files', agents.reduce((sum, { saved }) => sum + saved.size, 0)],
    ['messages', new Set(messages.map(({ id }) => id)).size],
    ['commitments', commitments.length],
    ['notes', notes.length],
  ]);
  const formatCounts = (counts: Map<string, number>): string =>
    Array.from(counts, ([name, count]) => `${name} ${count}`).join(', ') || 'none';
  const counts = formatTable([
    ['commands', String(commands)],
    ['acknowledged', formatCounts(acknowledged)],
    ['faults', formatCounts(faults)],
    ['refusals', formatCounts(refusals)],
  ]);
  const verdict = findings.map(({ kind, text }) => `FAILED (${kind}): ${text}`).join('\n');
  return `${counts}\n${verdict || 'Nothing was lost, run twice or leaked.'}`;
}
