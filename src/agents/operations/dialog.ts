// `approve` and `deny`, which answer a runtime's permission dialog with keystrokes.
import { stripVTControlCharacters } from 'node:util';
import { z } from 'zod';
import { defineOperation } from '../../framework/operation.ts';
import { agentNameSchema } from '../../protocol/agent-names.ts';
import { pressKeys } from '../../tmux/input.ts';
import { pollUntil } from '../../util/async.ts';
import type { ErrorCode } from '../../util/error-codes.ts';
import { ThrumError } from '../../util/errors.ts';
import { formatSingleLine } from '../../util/text.ts';
import type { AgentsContext } from '../context.ts';
import type { AgentLock } from '../locks.ts';
import { inspectPane, type PaneState } from '../pane.ts';
import { requireRuntimeSession } from '../reconcile.ts';
import { dispatchAction, requireAgent } from '../registry.ts';

const ANSWERS = ['approve', 'deny'] as const;
/** A hook reports a dialog shortly before the runtime draws it. */
const DIALOG_OPEN_TIMEOUT_MS = 1500;
const DIALOG_CLOSE_TIMEOUT_MS = 3000;

export const dialogOperations = ANSWERS.map((answer) =>
  defineOperation({
    name: answer,
    group: 'respond',
    summary: `Answer ${answer === 'approve' ? 'yes' : 'no'} to the dialog that an agent is waiting at`,
    example: `thrum ${answer} api`,
    access: 'operator',
    routing: 'agent',
    input: z.object({
      agent: agentNameSchema.describe('the agent that is waiting'),
      expect: z.string().optional().describe("fail unless the agent's `waiting_for` still equals this text"),
    }),
    positionals: ['agent'],
    output: () => z.object({ agent_id: z.string(), asked: z.string(), answer: z.enum(ANSWERS) }),
    run: async (context: AgentsContext, _call, { agent: id, expect }) => {
      // The dialog text is read before the lock is acquired, so that a dialog which opens during the wait is not
      // answered.
      const expectedText = expect ?? requireAgent(context, id).waitingFor;
      const asked = await context.locks.runWithLock(id, (lock) => answerDialog(context, lock, answer, expectedText));
      return { agent_id: id, asked, answer };
    },
    format: ({ agent_id, asked }) => `${answer === 'approve' ? 'Approved' : 'Denied'} for ${agent_id}: ${asked}`,
  }),
);

/**
 * Presses the keys for `answer` if the open dialog shows `expectedText`, waits for it to close, and returns the text.
 */
async function answerDialog(
  context: AgentsContext,
  lock: AgentLock,
  answer: (typeof ANSWERS)[number],
  expectedText: string | null,
): Promise<string> {
  const agent = await requireRuntimeSession(
    context,
    lock,
    'Answer the dialog in the terminal in which the agent runs.',
  );
  const { id } = agent;
  const hint = `Inspect the pane with \`thrum tmux connect ${id}\`.`;
  const createError = (code: ErrorCode, message: string): ThrumError =>
    new ThrumError(code, `${message} Nothing was typed.`, hint);
  if (expectedText === null || agent.waitingFor === null)
    throw createError('no_dialog', `Agent "${id}" is not waiting at a dialog.`);
  const runtime = context.runtimes.findRuntime(agent.runtime);
  if (!runtime?.parseScreen)
    throw createError('unknown_dialog', `thrum cannot parse the dialogs of the runtime "${agent.runtime}".`);

  let pane: PaneState | undefined;
  await pollUntil(async () => {
    pane = await inspectPane(context, agent, runtime);
    return pane.screen.kind === 'dialog';
  }, DIALOG_OPEN_TIMEOUT_MS);
  if (pane?.screen.kind !== 'dialog') throw createError('no_dialog', `The dialog of agent "${id}" has already closed.`);
  const { screen, text: screenText } = pane;
  const waitingAgent = requireAgent(context, id);
  const expectedLine = formatSingleLine(expectedText);
  if (waitingAgent.waitingFor !== expectedText) {
    const actualLine = formatSingleLine(waitingAgent.waitingFor ?? '');
    throw createError(
      'dialog_changed',
      `The dialog of agent "${id}" is now "${actualLine}"; expected "${expectedLine}".`,
    );
  }
  if (answer === 'approve' && waitingAgent.dialogsOverlap && !containsDialogText(screenText, expectedText))
    throw createError(
      'dialog_changed',
      `Agent "${id}" has several open dialogs, and its pane does not show "${expectedLine}".`,
    );
  const keys = screen[answer];
  if (!keys)
    throw createError('unknown_dialog', `The dialog of agent "${id}" is not a yes-or-no question: ${screen.asks}`);

  await pressKeys(agent.launch, keys);
  const hasScreenChanged = async (): Promise<boolean> =>
    (await inspectPane(context, agent, runtime)).text !== screenText;
  if (!(await pollUntil(hasScreenChanged, DIALOG_CLOSE_TIMEOUT_MS))) {
    const message = `The pane of agent "${id}" did not change within ${DIALOG_CLOSE_TIMEOUT_MS} ms of the answer.`;
    throw new ThrumError('dialog_stuck', message, hint);
  }
  if (requireAgent(context, id) === waitingAgent) dispatchAction(context, id, { type: 'closeDialog' });
  return expectedText;
}

/**
 * Returns whether `screenText` shows `dialogText`. Ignores whitespace, borders, the tool name and directories, because
 * a runtime wraps the text and shows only a file's base name.
 */
function containsDialogText(screenText: string, dialogText: string): boolean {
  const removeLayout = (text: string): string => text.replace(/[\s│┃]+/g, '');
  const detail = dialogText.replace(/^\w+: /, '').replace(/^\/\S*\//, '');
  return removeLayout(stripVTControlCharacters(screenText)).includes(removeLayout(detail).slice(0, 200));
}
