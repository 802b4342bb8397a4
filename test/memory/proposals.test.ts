import { beforeEach, expect, test } from 'vitest';
import { createHarness, getErrorCode, type Harness, readFiles, reason } from './harness.ts';

let harness: Harness;
let noteId: string;
beforeEach(async () => {
  harness = await createHarness();
  noteId = await harness.addNote('Port 80.');
});

const submitProposal = (action, options) =>
  harness.callAsAgent('api', 'propose', { action, memory: noteId, reason, excerpt: 'Port 81.', ...options });
const approveProposal = ({ id }) => harness.callOperation('proposals.approve', { id });
const showNote = () => harness.callOperation('show', { id: noteId });

test('a pending proposal is listed, and changes no file', async () => {
  const initialFiles = readFiles(harness.noteDirectory);
  await submitProposal('supersede');
  expect(readFiles(harness.noteDirectory)).toEqual(initialFiles);
  expect(await harness.formatCall('proposals')).toMatchInlineSnapshot(`
    "p-<id> (pending): supersede m-<id>, from api
      claim: Port 81.
      reason: test
      excerpt: Port 81."
  `);
});

test('a proposal needs a rebase after its note has changed', async () => {
  const proposal = await submitProposal('supersede');
  await harness.callOperation('revise', { ref: noteId, claim: 'Port 82.', reason });
  expect((await harness.callOperation('proposals')).proposals).toMatchObject([{ id: proposal.id, needs_rebase: true }]);
  expect(await getErrorCode(approveProposal(proposal))).toBe('NEEDS_REBASE');
  expect((await harness.callOperation('proposals.rebase', { id: proposal.id })).status).toBe('pending');
  expect((await showNote()).text).toBe('Port 82.');
  await approveProposal(proposal);
  expect((await showNote()).text).toBe('Port 81.');
});

test('an approval can be undone, but not repeated', async () => {
  const proposal = await submitProposal('supersede');
  const { settled } = await approveProposal(proposal);
  expect(await getErrorCode(approveProposal(proposal))).toBe('proposal_settled');
  expect((await harness.callOperation('undo')).undone).toBe(settled.op_id);
});

test('each action of a proposal makes its change', async () => {
  for (const [action, options, expected] of [
    ['conflict', {}, { disputed: true }],
    ['reinforce', {}, { reinforced: 1, disputed: false }],
    ['reclassify', { kind: 'goal' }, { kind: 'goal' }],
    ['retire', {}, { status: 'retired' }],
    ['unretire', {}, { status: 'active', text: 'Port 80.' }],
  ]) {
    await approveProposal(await submitProposal(action, options));
    expect(await showNote(), action).toMatchObject(expected);
  }
});

test('a proposal that would change nothing is rejected', async () => {
  expect(await getErrorCode(submitProposal('unretire'))).toBe('nothing_to_change');
});

test('only its author or the operator can reject a proposal', async () => {
  const proposals = [await submitProposal('retire'), await submitProposal('retire')];
  expect(await getErrorCode(harness.callAsAgent('web', 'proposals.reject', { id: proposals[0].id }))).toBe('forbidden');
  await harness.callAsAgent('api', 'proposals.reject', { id: proposals[0].id });
  await harness.callOperation('proposals.reject', { id: proposals[1].id });
  expect((await harness.callOperation('proposals')).proposals).toEqual([]);
});
