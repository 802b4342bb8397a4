import { expect, test } from 'vitest';
import { createBriefing, joinSections } from '../../src/briefing/index.ts';
import { createCoreDependencies } from '../support/dependencies.ts';

const agent = { id: 'api', startedAt: 'run-1' };

async function setUpBriefing() {
  const briefing = createBriefing(await createCoreDependencies());
  const renderSections = () =>
    briefing.renderSections({ agent, trigger: briefing.getStartTrigger(agent), peek: false });
  return { briefing, renderSections };
}

test('a notice becomes the first prompt, and is offered until the launch is confirmed', async () => {
  const { briefing, renderSections } = await setUpBriefing();
  const options = { trigger: 'resume', notice: 'Go on.', isPassedAtLaunch: true };
  expect(await briefing.buildLaunchBriefing(agent, options)).toMatchInlineSnapshot(`
    {
      "firstPrompt": "# Notice

    Go on.

    _Blind spot: thrum sees a runtime from outside, and cannot tell how far your last step got._",
      "system": "",
    }
  `);
  expect(await renderSections()).toHaveLength(1);
  briefing.confirmLaunchBriefing(agent.id);
  expect(await renderSections()).toEqual([]);
});

test('a runtime that fetches its briefing receives the notice until it is marked as delivered', async () => {
  const { briefing, renderSections } = await setUpBriefing();
  await briefing.buildLaunchBriefing(agent, { trigger: 'resume', notice: 'You crashed.', isPassedAtLaunch: false });
  briefing.confirmLaunchBriefing(agent.id);
  const sections = await renderSections();
  expect(joinSections(sections)).toContain('You crashed.');
  briefing.markDelivered(sections);
  expect(await renderSections()).toEqual([]);
});

test('the start trigger applies only to the run that recorded it', async () => {
  const { briefing } = await setUpBriefing();
  await briefing.buildLaunchBriefing(agent, { trigger: 'resume', isPassedAtLaunch: false });
  expect(briefing.getStartTrigger(agent)).toBe('resume');
  expect(briefing.getStartTrigger({ ...agent, startedAt: 'run-2' })).toBe('start');
});
