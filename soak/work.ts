import type { Harness } from './harness.ts';
import { callAsAgent, runAsAgent } from './job.ts';
import type { Random } from './random.ts';
import type { Agent } from './record.ts';
import { requestSleep, saveSnapshot } from './team.ts';
import { editWorktree } from './worktree.ts';

/** One unit of work. A step is called while `agent` is running and the agent's lock is held. */
type Step = (harness: Harness, agent: Agent, random: Random) => Promise<unknown>;

export const WORK: { weight: number; run: Step }[] = [
  { weight: 6, run: sendMail },
  { weight: 2, run: (harness, agent) => callAsAgent(harness, agent, ['inbox', '--unread']) },
  { weight: 3, run: addCommitment },
  { weight: 2, run: deliverCommitment },
  { weight: 3, run: rememberNote },
  { weight: 1, run: reviseNote },
  { weight: 2, run: runAfterEdit((harness, agent) => runAsAgent(harness, agent, 'true')) },
  { weight: 3, run: runAfterEdit((harness, agent, random) => saveSnapshot(harness, agent, 'sleep', random)) },
  { weight: 1, run: runAfterEdit((harness, agent, random) => saveSnapshot(harness, agent, 'restart', random)) },
  { weight: 1, run: runAfterEdit(requestSleep) },
  // A background process that an agent starts in a new session (`setsid`) must be terminated with the agent.
  { weight: 1, run: (harness, agent) => runAsAgent(harness, agent, 'setsid sleep 86400 >/dev/null 2>&1 &') },
];

export async function sendMail(harness: Harness, agent: Agent, random: Random): Promise<void> {
  const { agents, messages } = harness.record;
  const others = agents.filter((other) => other !== agent);
  const recipients = new Set(Array.from({ length: random.nextInteger(1, 2) }, () => random.pick(others).name));
  // One message in five can exceed the size that is delivered inline.
  const body = random.generateText(random.nextInteger(0, 4) === 0 ? 1500 : 40);
  const words = ['send', body, '--to', [...recipients].join()];
  type Sent = { message_id: string };
  const sent = await (random.nextInteger(0, 2) === 0
    ? harness.thrum<Sent>(words)
    : callAsAgent<Sent>(harness, agent, words));
  if (sent) for (const to of recipients) messages.push({ id: sent.message_id, to, body });
}

export async function addCommitment(harness: Harness, agent: Agent, random: Random): Promise<void> {
  const text = random.generateText();
  const added = await callAsAgent<{ id: string }>(harness, agent, ['commitment', 'add', text]);
  if (added) harness.record.commitments.push({ id: added.id, agent: agent.name, text });
}

export async function deliverCommitment(harness: Harness, agent: Agent, random: Random): Promise<void> {
  const open = harness.record.commitments.find((row) => row.agent === agent.name && !row.closing);
  if (!open) return;
  const outcome = random.generateText();
  open.closing = true;
  if (await callAsAgent(harness, agent, ['commitment', 'deliver', open.id, '--result', outcome]))
    open.outcome = outcome;
}

export async function rememberNote(harness: Harness, agent: Agent, random: Random): Promise<void> {
  const text = random.generateText();
  const note = await callAsAgent<{ id: string }>(harness, agent, ['memory', 'remember', text, '--reason', 'A soak']);
  if (note) harness.record.notes.push({ id: note.id, texts: [text] });
}

async function reviseNote(harness: Harness, agent: Agent, random: Random): Promise<void> {
  const note = harness.record.notes.findLast(({ revising }) => !revising);
  if (!note) return;
  // The claim is alphanumeric, so that YAML stores it without quoting.
  const claim = `Claim${random.nextInteger(0, 1e9)}`;
  note.revising = true;
  const words = ['memory', 'revise', note.id, '--claim', claim, '--reason', 'A soak'];
  if (await callAsAgent(harness, agent, words)) note.texts.push(claim);
}

function runAfterEdit(step: Step): Step {
  return async (harness, agent, random) => {
    await editWorktree(harness, agent, random);
    await step(harness, agent, random);
  };
}
