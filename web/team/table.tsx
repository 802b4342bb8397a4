import type { VNode } from 'preact';
import { useMemo } from 'preact/hooks';
import type { Member } from '../../types/index.d.ts';
import { AgentLink } from '../components/text.tsx';
import { ContextUse, Controls, Intent, MachineTag, State, Work } from './member.tsx';

const COLUMNS = ['Agent', 'State', 'Intent', 'Branch', 'Context', 'Unread', 'Promised'];

export function TeamTable({ team }: { team: readonly Member[] }): VNode {
  return (
    <div class="card">
      <table class="team">
        <thead>
          <tr>
            {COLUMNS.map((name) => (
              <th key={name} scope="col">
                {name}
              </th>
            ))}
            <th scope="col" aria-label="Actions" />
          </tr>
        </thead>
        <tbody>
          {team.map((member) => (
            <Row key={`${member.agent_id} ${member.machine}`} member={member} />
          ))}
        </tbody>
      </table>
    </div>
  );
}

function Row({ member }: { member: Member }): VNode {
  const { agent_id, role, runtime, model, branch, unread, open_commitments } = member;
  return useMemo(
    () => (
      <tr data-agent={agent_id}>
        <th scope="row">
          <AgentLink id={agent_id} /> {role !== 'agent' && <span class="role">{role}</span>}
          <span class="meta">{[runtime, model].filter(Boolean).join(' · ')}</span>
        </th>
        <td class="state">
          <State member={member} />
        </td>
        <td class="intent">
          <div class="clamped">
            <MachineTag member={member} />
            <Intent member={member} />
          </div>
        </td>
        <td class="branch">
          <a href={`#/agent/${agent_id}/changes`}>{branch ?? 'detached'}</a>
          <Work member={member} />
        </td>
        <td data-label="Context">
          <ContextUse member={member} />
        </td>
        <td data-label="Unread">
          <Count value={unread} href="#/mail" />
        </td>
        <td data-label="Promised">
          <Count value={open_commitments} href="#/commitments" />
        </td>
        <td class="controls">
          <Controls member={member} />
        </td>
      </tr>
    ),
    [member],
  );
}

function Count({ value, href }: { value: number | undefined; href: string }): VNode {
  return value ? (
    <a class="count" href={href}>
      {value}
    </a>
  ) : (
    <span class="faint">–</span>
  );
}
