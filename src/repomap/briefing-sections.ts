import type { Agent } from '../agents/index.ts';
import type { BriefingRequest, BriefingSection, SectionContent } from '../briefing/index.ts';
import { listDifferingFiles } from '../git/diff.ts';
import { awaitWithTimeout } from '../util/async.ts';
import { formatCount, formatList } from '../util/text.ts';
import type { RepomapContext, SeenMap } from './context.ts';
import {
  BRIEF_LIMITATION,
  buildFileBriefs,
  formatFileBrief,
  formatHeadline,
  formatShortCommit,
  formatShortPath,
  MAP_LIMITATION,
} from './reports.ts';
import type { MapResult } from './schemas.ts';

const DEFAULT_TIMEOUT_MS = 1800;
const START_TIMEOUT_MS = 700;
const COLD_WAKE_TIMEOUT_MS = 25;
const MAX_BRIEF_ITEM_COUNT = 8;
const MAX_CHANGED_PATH_COUNT = 4;
const NOT_READY_TEXT = 'The map is still being built, so it cannot certify anything yet. `thrum map` waits for it.';

/**
 * Creates the section with the map's headline. If the map is not built before the timeout, the section is sent before
 * the agent's next edit.
 */
export function createMapSection(context: RepomapContext): BriefingSection<Agent> {
  const { mapper, seenMapTable } = context;
  /** The last text for each worktree, which is reused when only the size of the briefing is requested. */
  const lastTexts = new Map<string, string>();
  const agentsAwaitingMap = new Set<string>();

  async function renderMap({ agent, trigger }: BriefingRequest<Agent>, worktree: string): Promise<SectionContent> {
    const result = await mapper.runQuery({ worktree });
    const current = buildSeenMap(result);
    const isStart = agent && trigger !== 'compact';
    const previous = isStart && seenMapTable.get(agent.id);
    const changes = previous ? `\n${await describeMapChanges(worktree, previous, current)}` : '';
    const text = formatHeadline(result.summary) + changes;
    lastTexts.set(worktree, text);
    return {
      text,
      onDelivered: () => {
        if (agent) agentsAwaitingMap.delete(agent.id);
        if (isStart) recordSeenMap(context, agent.id, current);
      },
    };
  }

  /**
   * Returns how long a briefing waits for the map. A woken agent has already seen the map, so it gets the shortest
   * timeout if the map is not in memory. An agent's first start always gets `START_TIMEOUT_MS`.
   */
  function getTimeoutMs(agent: Agent | undefined, worktree: string): number {
    if (agent?.state !== 'starting') return DEFAULT_TIMEOUT_MS;
    return mapper.isWarm(worktree) || !seenMapTable.has(agent.id) ? START_TIMEOUT_MS : COLD_WAKE_TIMEOUT_MS;
  }

  return {
    title: 'Repo Map',
    order: 90,
    priority: 55,
    triggers: ['start', 'compact', 'edit'],
    limitation: MAP_LIMITATION,
    prepare: ({ worktree }) => (mapper.isWarm(worktree) ? undefined : mapper.runQuery({ worktree })),
    render: async (request) => {
      const { agent, trigger, isMeasuring } = request;
      const worktree = agent?.worktree ?? request.checkout;
      if (!worktree || (trigger === 'edit' && !(agent && agentsAwaitingMap.has(agent.id)))) return undefined;
      if (isMeasuring) return { text: lastTexts.get(worktree) ?? NOT_READY_TEXT };
      const content = await awaitWithTimeout(getTimeoutMs(agent, worktree), renderMap(request, worktree));
      if (content || trigger === 'edit') return content;
      return { text: NOT_READY_TEXT, onDelivered: () => agent && agentsAwaitingMap.add(agent.id) };
    },
  };
}

/** Creates the section that shows a file's brief before an agent first edits that file. */
export function createFileSection(context: RepomapContext): BriefingSection<Agent> {
  return {
    title: 'Before You Edit',
    order: 85,
    priority: 20,
    triggers: ['edit'],
    limitation: BRIEF_LIMITATION,
    render: async ({ agent, checkout, files = [] }) => {
      const worktree = agent?.worktree ?? checkout;
      if (!worktree) return undefined;
      const briefs = await buildFileBriefs(context, worktree, files);
      return { text: briefs.map((brief) => formatFileBrief(brief, MAX_BRIEF_ITEM_COUNT)).join('\n\n') };
    },
  };
}

function buildSeenMap({ summary, uncommittedPaths }: MapResult): SeenMap {
  return {
    commit: summary.commit,
    counts: {
      nodes: summary.node_count,
      edges: summary.edge_count,
      orphans: summary.orphan_count,
      suspects: summary.suspect_count,
      'cannot certify': summary.cannot_certify_count,
    },
    hubs: summary.hubs.map(({ path }) => path),
    uncommitted: uncommittedPaths,
  };
}

function recordSeenMap({ store, agents, seenMapTable }: RepomapContext, agentId: string, seenMap: SeenMap): void {
  if (!agents.table.has(agentId) || JSON.stringify(seenMapTable.get(agentId)) === JSON.stringify(seenMap)) return;
  store.transact((transaction) => seenMapTable.put(transaction, agentId, seenMap));
}

/** Returns the differences between `previous` and `current`, in at most five lines. */
async function describeMapChanges(worktree: string, previous: SeenMap, current: SeenMap): Promise<string> {
  const formatAddedPaths = (label: string, key: 'hubs' | 'uncommitted'): string[] => {
    const paths = current[key].filter((path) => !previous[key].includes(path));
    return paths.length > 0 ? [`${label}: ${formatChangedPaths(paths)}`] : [];
  };
  const deltas = Object.entries(current.counts).flatMap(([name, count]) => {
    const delta = count - (previous.counts[name] ?? count);
    return delta === 0 ? [] : [`${name} ${delta > 0 ? '+' : ''}${delta}`];
  });
  const lines = [
    ...(previous.commit === current.commit
      ? []
      : [await describeHeadChange(worktree, previous.commit, current.commit)]),
    ...formatAddedPaths('Newly uncommitted', 'uncommitted'),
    ...(deltas.length > 0 ? [`Counts: ${deltas.join(', ')}`] : []),
    ...formatAddedPaths('New among the hubs', 'hubs'),
  ];
  if (lines.length === 0) return 'Since your last start: no change to the commit, the counts or the hubs.';
  return ['Changed since your last start:', ...lines.map((line) => `- ${line}.`)].join('\n');
}

async function describeHeadChange(worktree: string, oldHead: string | null, newHead: string | null): Promise<string> {
  const text = `HEAD moved from ${oldHead ? formatShortCommit(oldHead) : 'no commit'}`;
  // The diff fails if `git gc` has pruned `oldHead`.
  const paths = oldHead && newHead ? await listDifferingFiles(worktree, oldHead, newHead).catch(() => []) : [];
  return paths.length > 0
    ? `${text}, with ${formatCount(paths.length, 'file')} changed: ${formatChangedPaths(paths)}`
    : text;
}

function formatChangedPaths(paths: string[]): string {
  return formatList(paths.map(formatShortPath), MAX_CHANGED_PATH_COUNT);
}
