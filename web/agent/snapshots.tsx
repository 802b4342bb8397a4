import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Member } from '../../types/index.d.ts';
import { Empty, Loaded, useModule } from '../components/layout.tsx';
import { matchAgentEvents, useQuery } from '../state/query.ts';

export function Snapshots({ member: { agent_id: agent } }: { member: Member }): VNode {
  const [versionId, setVersionId] = useState<string | undefined>(undefined);
  const markdown = useModule(() => import('../components/markdown.tsx'));
  const snapshots = useQuery('agent.snapshots', { agent, id: versionId }, matchAgentEvents(agent, /^snapshot\./));
  return (
    <Loaded result={snapshots}>
      {({ versions, id, text }) =>
        text === null ? (
          <Empty title="No snapshot yet" hint={`${agent} writes one when it sleeps or restarts.`} />
        ) : (
          <>
            <div class="toolbar">
              <p class="muted">The notes that {agent} wrote for its next session.</p>
              <select
                aria-label="Version"
                value={id ?? ''}
                onChange={({ currentTarget }) => setVersionId(currentTarget.value)}
              >
                {versions.map((version) => (
                  <option key={version.id} value={version.id}>
                    {new Date(version.saved_at).toLocaleString()}
                  </option>
                ))}
              </select>
            </div>
            <article class="card padded">
              <Loaded result={markdown}>{({ Markdown }) => <Markdown text={text} />}</Loaded>
            </article>
          </>
        )
      }
    </Loaded>
  );
}
