import * as fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { BriefingRenderer, joinSections, measureSections } from '../../src/briefing/renderer.ts';

function createSection(title, order, render, overrides = {}) {
  return { title, order, triggers: ['start', 'compact'], limitation: `${title} is limited.`, render, ...overrides };
}

function createRenderer(sections) {
  const renderer = new BriefingRenderer({ error: () => {} });
  for (const section of sections) renderer.addSection(section);
  return renderer;
}

function renderSections(sections, trigger = 'start') {
  return createRenderer(sections).renderSections({ agent: undefined, trigger, peek: false });
}

test('any sections fit the budget, keep their limitations, and count as delivered only if not truncated', async () => {
  const specsArbitrary = fc.array(
    fc.record({ byteCount: fc.nat(30_000), respectsBudget: fc.boolean(), priority: fc.nat(9) }),
    { maxLength: 12 },
  );
  await fc.assert(
    fc.property(specsArbitrary, async (specs) => {
      const deliveredTexts = new Map();
      const sections = specs.map(({ byteCount, respectsBudget, priority }, order) => {
        const render = ({ budgetBytes }) => {
          const bodyBytes = Math.max(0, Math.min(byteCount, respectsBudget ? budgetBytes - 4 : byteCount));
          const text = `<${order}${'日'.repeat(bodyBytes / 3)}>`;
          return { text, onDelivered: () => deliveredTexts.set(order, text) };
        };
        return createSection(`S${order}`, order, render, { priority });
      });
      const rules = createSection('Rules', -1, () => ({ text: 'r'.repeat(4000) }), { neverTruncate: true });
      const renderer = createRenderer([...sections, rules]);
      const rendered = await renderer.renderSections({ agent: undefined, trigger: 'start', peek: false });
      renderer.markDelivered(rendered);
      const text = joinSections(rendered);
      expect(Buffer.byteLength(text)).toBeLessThanOrEqual(20_000);
      expect(measureSections(rendered).reduce((total, { bytes }) => total + bytes, 0)).toBe(Buffer.byteLength(text));
      expect(text.match(/\b\w+(?= is limited)/g)).toEqual([rules, ...sections].map(({ title }) => title));
      expect(text).toContain('r'.repeat(4000));
      for (const deliveredText of deliveredTexts.values()) expect(text.includes(deliveredText)).toBe(true);
      for (const [order, { respectsBudget }] of specs.entries()) {
        if (respectsBudget) expect(deliveredTexts.has(order)).toBe(true);
      }
    }),
    { seed: 6, numRuns: 40 },
  );
});

test('the section with the highest priority value shrinks first, and a snapshot is outside the budget', async () => {
  const rendered = await renderSections([
    createSection('Snapshot', 20, () => ({ text: 's'.repeat(100_000) }), { neverTruncate: true, triggers: ['start'] }),
    createSection('State', 60, () => ({ text: 't'.repeat(9000) })),
    createSection('Memory', 80, ({ budgetBytes }) => ({ text: 'm'.repeat(budgetBytes) })),
    createSection('Map', 90, () => ({ text: 'p'.repeat(3000) }), { priority: 55 }),
  ]);
  expect(measureSections(rendered).map(({ bytes }) => Math.floor(bytes / 1000))).toEqual([100, 9, 7, 3]);
});

test('a section that fails or times out becomes one line, and the others are rendered', async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const rendering = renderSections([
    createSection('Bad', 1, () => Promise.reject(new Error('no\ndisk'))),
    createSection('Slow', 2, () => new Promise(() => {})),
    createSection('Fine', 3, () => ({ text: 'here' })),
  ]);
  await vi.advanceTimersByTimeAsync(2000);
  expect(joinSections(await rendering)).toMatchInlineSnapshot(`
    "# Bad

    This section failed: no disk

    # Slow

    This section was too slow, and is left out.

    # Fine

    here

    _Blind spot: Fine is limited._"
  `);
});

test('the resume trigger renders the resume and compact sections, and no others', async () => {
  const sections = ['start', 'compact', 'resume', 'edit'].map((trigger) =>
    createSection(trigger, 0, () => ({ text: '' }), { triggers: [trigger] }),
  );
  const rendered = await renderSections(sections, 'resume');
  expect(rendered.map(({ section }) => section.title)).toEqual(['compact', 'resume']);
});

test.each([
  [{ limitation: ' ' }, '"Mail" has an empty limitation'],
  [{ triggers: [] }, '"Mail" has no triggers'],
])('addSection rejects a section with %j', (overrides, expectedMessage) => {
  expect(() => createRenderer([createSection('Mail', 1, () => undefined, overrides)])).toThrow(expectedMessage);
});
