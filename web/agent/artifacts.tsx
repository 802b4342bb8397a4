import type { VNode } from 'preact';
import type { Member } from '../../types/index.d.ts';
import { Empty, Loaded } from '../components/layout.tsx';
import { RelativeTime } from '../components/text.tsx';
import { matchAgentEvents, useQuery } from '../state/query.ts';

export function Artifacts({ member: { agent_id: agent } }: { member: Member }): VNode {
  const query = useQuery('agent.products', { agent }, matchAgentEvents(agent, /^agent\./));
  return (
    <Loaded result={query}>
      {({ products }) =>
        products.length === 0 ? (
          <Empty
            title="No work products"
            hint="With `thrum declare PATH`, an agent has a report or a build backed up, even if git ignores it."
          />
        ) : (
          <ul class="card rows">
            {products.map(({ path, description, declared_at, exists, backup }) => (
              <li key={path}>
                <p class="words">
                  <strong>{description ?? path.split('/').at(-1)}</strong>
                </p>
                <p class="meta">
                  <code>{path}</code>
                  <RelativeTime at={declared_at} />
                </p>
                {backup === null && (
                  <p class="failure">
                    {exists ? 'This path has no backup.' : 'This path no longer exists, and has no backup.'}
                  </p>
                )}
                {!exists && backup !== null && (
                  <p class="failure">
                    This path no longer exists. Its backup is <code>{backup}</code>
                  </p>
                )}
              </li>
            ))}
          </ul>
        )
      }
    </Loaded>
  );
}
