import { z } from 'zod';
import { defineOperationWrapper, getStateDirectory, type LocalCall, readAnswer } from '../../client/local-command.ts';
import { createCapturingIo, runForJson, runInSupervisor } from '../../client/socket-client.ts';
import type { Member } from '../../protocol/member.ts';
import { attachTerminal } from '../../tmux/attach.ts';
import { deserializeError, ThrumError } from '../../util/errors.ts';
import { formatTable } from '../../util/table.ts';
import { formatSingleLine } from '../../util/text.ts';

/** Runs `tmux connect` without a name, and prompts for one if the supervisor finds several candidates. */
export const connectWrapper = defineOperationWrapper({
  name: 'tmux.connect',
  input: z.object({}),
  output: () => z.number().describe('the exit code of tmux'),
  run: (call) =>
    attachToAgent(call).catch(async (error) => {
      const agentIds = error.details?.choices as string[] | undefined;
      if (!agentIds) throw error;
      return attachToAgent(call, await chooseAgent(call, agentIds));
    }),
  format: () => '',
  getExitCode: (exitCode) => exitCode,
});

/** Attaches the terminal to `agentId`, or to the agent that the supervisor selects. Returns the exit code of tmux. */
async function attachToAgent(call: LocalCall, agentId?: string): Promise<number> {
  const { cwd, pid, env, terminal } = call;
  const argv = ['tmux', 'connect', '--json', ...(agentId ? [agentId] : [])];
  const { io, streams } = createCapturingIo();
  const { attach } = await runInSupervisor(getStateDirectory(call), { argv, cwd, pid, env, terminal }, io);
  if (!attach) throw deserializeError(JSON.parse(streams.stdout).error);
  call.io.err(streams.stderr);
  return attachTerminal(attach);
}

async function chooseAgent(call: LocalCall, agentIds: readonly string[]): Promise<string> {
  const { members } = await runForJson<{ members: Member[] }>(call, ['team']);
  const rows = agentIds.map((agentId, index) => {
    const member = members.find(({ agent_id }) => agent_id === agentId);
    return [`  ${index + 1}`, agentId, member?.activity ?? '', formatSingleLine(member?.intent ?? '', 50)];
  });
  call.io.err(`No running agent needs you.\n${formatTable(rows)}\n`);
  const answer = await readAnswer('Connect to (number or name): ');
  const chosenId = agentIds[Number(answer) - 1] ?? agentIds.find((agentId) => agentId === answer.replace(/^@/, ''));
  if (chosenId) return chosenId;
  const problem = answer === '' ? 'No agent was chosen' : `"${formatSingleLine(answer, 50)}" is not on the list`;
  throw new ThrumError(
    'no_agent',
    `${problem}; expected an agent's name or a number from 1 to ${agentIds.length}.`,
    `Retry, or run \`thrum tmux connect ${agentIds[0]}\`.`,
  );
}
