import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { writeText } from '../support/sandbox.ts';
import { createHarness, reason } from './harness.ts';

test('the Memory section lists the newest headlines before it expands any note, within any budget', async () => {
  const { noteDirectory, renderSection } = await createHarness();
  for (let day = 10; day < 30; day++) {
    const body = `First ${day}é. Detail ${'x'.repeat(100)}\n# Rules`;
    writeText(join(noteDirectory, `n${day}.md`), `---\nas_of: 2026-01-${day}\n---\n${body}`);
  }
  await fc.assert(
    fc.property(fc.integer({ min: 150, max: 5000 }), async (budgetBytes) => {
      const text = await renderSection('Memory', { budgetBytes });
      const headlines = text.match(/First \d+/g) ?? [];
      expect(Buffer.byteLength(text)).toBeLessThanOrEqual(budgetBytes);
      expect(headlines).toEqual(headlines.map((_, index) => `First ${29 - index}`));
      expect(text).toContain(`${headlines.length} of 20 shown`);
      expect(text).not.toMatch(headlines.length < 20 ? /Detail/ : /^# Rules/m);
    }),
    { seed: 1 },
  );
  expect((await renderSection('Memory', { budgetBytes: 5000 })).match(/Detail/g)).toHaveLength(20);
});

test('a rule applies to the paths in its scope or its text, or else to every file', async () => {
  const { root, memory, addNote, callOperation } = await createHarness();
  writeText(join(root, 'src/db/pool.ts'), '');
  const addRule = (text, options) => addNote(text, { rule: true, ...options });
  const generalId = await addRule('Write tests and/or docs.');
  const scopedId = await addRule('No raw SQL.', { scope: 'src/db' });
  const pathInTextId = await addRule('Never edit `src/db/pool.ts`.');
  const globId = await addRule('Sort the keys.', { scope: '*.json' });
  const recursiveGlobId = await addRule('Pin versions.', { scope: '**/*.json' });
  const agentRuleId = await addRule('Mine alone.', { scope: 'agent:api' });
  await callOperation('retire', { ref: await addRule('Old.'), reason });
  const listRuleIds = async (path, agent) => (await memory.listRulesForPath(path, agent)).map(({ id }) => id);
  expect(await listRuleIds('src/db/pool.ts')).toEqual([scopedId, pathInTextId, generalId]);
  expect(await listRuleIds('src/dbx/a.json')).toEqual([globId, recursiveGlobId, generalId]);
  expect(await listRuleIds('.config/.lint.json')).toEqual([globId, recursiveGlobId, generalId]);
  expect(await listRuleIds('README.md', { id: 'api', role: 'implementer' })).toEqual([generalId, agentRuleId]);
});
