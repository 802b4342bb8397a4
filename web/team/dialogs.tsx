import { formatList } from '../../src/util/text.ts';
import { openDialog } from '../components/form.tsx';
import { performOperation } from '../state/actions.ts';
import { callOperation } from '../state/feed.ts';
import { members } from '../state/team.ts';

export async function openSpawnDialog(): Promise<void> {
  const { runtimes } = await callOperation('agent.runtimes', {});
  openDialog({
    title: 'New agent',
    submit: 'Start',
    body: (
      <>
        <p class="muted">It gets a worktree and a branch of its own.</p>
        <label>
          Name
          <input name="name" required autocomplete="off" autocapitalize="none" placeholder="billing" />
        </label>
        <label>
          Task
          <textarea name="prompt" required rows={5} placeholder="What should it do?" />
        </label>
        <div class="columns">
          <label>
            Runtime
            <select name="runtime">
              <option value="">default</option>
              {runtimes.map((name) => (
                <option key={name}>{name}</option>
              ))}
            </select>
          </label>
          <label>
            Model
            <input name="model" placeholder="default" />
          </label>
          <label>
            Role
            <input name="role" placeholder="agent" />
          </label>
        </div>
      </>
    ),
    onSubmit: async (fields) => {
      const name = fields.name?.trim() ?? '';
      await performOperation('spawn', { ...fields, name, prompt: fields.prompt ?? '' });
      return `Started ${name}.`;
    },
  });
}

/** Opens the form for a message to `to`, or for a reply to the message `replyTo`. Without `to`, the user selects the recipient. */
export function openMessageDialog(to?: string, replyTo?: string): void {
  const names = ['everyone', ...(members.value ?? []).map(({ agent_id }) => agent_id)];
  openDialog({
    title: to ? `${replyTo ? 'Reply to' : 'Message'} ${to}` : 'New message',
    submit: 'Send',
    body: (
      <>
        {!to && (
          <label>
            To
            <select name="to">
              {names.map((name) => (
                <option key={name}>{name}</option>
              ))}
            </select>
          </label>
        )}
        <textarea name="text" required rows={5} aria-label="Message" placeholder="It arrives when the agent is free." />
      </>
    ),
    onSubmit: async ({ text = '', to: recipient = to ?? '' }) => {
      const { recipients, parked } = await (replyTo
        ? callOperation('reply', { id: replyTo, text })
        : callOperation('send', { to: [recipient], text }));
      const delayNotice =
        parked.length > 0 ? ` Delivery to ${formatList(parked)} waits until the agent is running.` : '';
      return `Queued for ${formatList(recipients)}.${delayNotice}`;
    },
  });
}
