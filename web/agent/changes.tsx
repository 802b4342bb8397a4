import type { VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { formatCount } from '../../src/util/text.ts';
import type { Member } from '../../types/index.d.ts';
import { Button } from '../components/controls.tsx';
import { openDialog } from '../components/form.tsx';
import { Empty, Loaded, Section } from '../components/layout.tsx';
import { MessageText } from '../components/text.tsx';
import { performOperation } from '../state/actions.ts';
import { matchAgentEvents, useQuery } from '../state/query.ts';
import { type FilePatch, parsePatch } from './patch.ts';

/**
 * Once the cumulative line count exceeds this limit, the remaining files start collapsed and render only when opened.
 */
const MAX_EXPANDED_LINE_COUNT = 1500;

export function Changes({ member: { agent_id: agent } }: { member: Member }): VNode {
  const [reloadCount, setReloadCount] = useState(0);
  const diff = useQuery('diff', { agent }, matchAgentEvents(agent, /^agent\./), reloadCount);
  return (
    <Loaded result={diff}>
      {({ target, head, files, committed, uncommitted, truncated }) => (
        <>
          <div class="toolbar">
            <p class="muted">
              {formatCount(files.length, 'file')} changed against <code>{target}</code>
            </p>
            <div class="actions">
              <Button icon="restart" onPress={() => setReloadCount(reloadCount + 1)}>
                Refresh
              </Button>
              {committed && (
                <Button variant="primary" onPress={() => openLandDialog(agent, target, head ?? undefined)}>
                  Land on {target}
                </Button>
              )}
            </div>
          </div>
          {truncated && (
            <p class="notice">
              <MessageText text="This is only the start of a long diff. Read the rest with `git diff` in its worktree." />
            </p>
          )}
          {files.length === 0 && (
            <Empty title="No changes yet" hint={`What ${agent} edits or commits appears here, ready to land.`} />
          )}
          <Patch title="Uncommitted" text={uncommitted} />
          <Patch title="Committed" text={committed} />
        </>
      )}
    </Loaded>
  );
}

function Patch({ title, text }: { title: string; text: string }): VNode | null {
  return useMemo(() => {
    const files = parsePatch(text);
    let lineCount = 0;
    return files.length === 0 ? null : (
      <Section title={title} count={files.length}>
        {files.map((file) => {
          lineCount += file.lines.length;
          return <File key={file.name} file={file} startsOpen={lineCount <= MAX_EXPANDED_LINE_COUNT} />;
        })}
      </Section>
    );
  }, [text]);
}

function File({ file, startsOpen }: { file: FilePatch; startsOpen: boolean }): VNode {
  const [isOpen, setOpen] = useState(startsOpen);
  return (
    <details class="card file" open={isOpen} onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        {file.name} <span class="plus">+{file.added}</span> <span class="failure">−{file.removed}</span>
      </summary>
      <pre>
        {isOpen && file.lines.map(({ kind, text }, index) => <span key={index} class={kind}>{`${text}\n`}</span>)}
      </pre>
    </details>
  );
}

function openLandDialog(agent: string, target: string, expect: string | undefined): void {
  openDialog({
    title: `Land ${agent} on ${target}?`,
    submit: 'Land',
    body: (
      <>
        <p class="muted">
          thrum merges its commits, runs the config's check, and advances {target} only if that passes.
        </p>
        <label class="tick">
          <input type="checkbox" name="squash" /> Squash its commits into one
        </label>
        <label class="tick">
          <input type="checkbox" name="keep" /> Keep the agent and its worktree afterwards
        </label>
      </>
    ),
    onSubmit: async ({ squash, keep }) => {
      const { retired } = await performOperation('land', { agent, squash: !!squash, keep: !!keep, expect });
      if (retired) location.hash = '#/team';
      return `Landed ${agent} on ${target}.`;
    },
  });
}
