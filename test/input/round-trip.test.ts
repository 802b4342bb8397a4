import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { createBlockEdit, formatHtmlComment } from '../../src/install/text-edits.ts';
import { editFrontMatter, parseFrontMatter, prependFrontMatter } from '../../src/memory/notes/front-matter.ts';
import { reviseState } from '../../src/memory/project/revision.ts';
import { parseShellScript } from '../../src/repomap/checks/shell.ts';
import { parseSections } from '../../src/snapshots/sections.ts';
import { quoteWord } from '../../src/util/text.ts';
import { createTextArbitrary, getFuzzParameters } from './arbitraries.ts';
import { PARSERS, STATE_CHANGE } from './parsers.ts';

const createParserInput = (name, maxCount = 25) => createTextArbitrary(PARSERS[name].tokens, maxCount);
const discardRejectedInput = (task) => {
  try {
    return task();
  } catch (error) {
    fc.pre(error.name !== 'ThrumError' && !/expected one line/.test(error.message));
    throw error;
  }
};

test('a snapshot line ends up in a section, whatever text surrounds it', async () => {
  const textArbitrary = createParserInput('snapshot', 12).filter((text) => !text.includes('<!--'));
  await fc.assert(
    fc.property(textArbitrary, textArbitrary, (before, after) => {
      const sections = parseSections(`## 1. Title\n${before}\nKept.\n${after}`);
      expect([...sections.values()].join()).toContain('Kept.');
    }),
    getFuzzParameters(500),
  );
});

test("a note's fields and body are preserved by serialization and by an edit", async () => {
  const valueArbitrary = createParserInput('note front matter', 8).map((text) => text.trim());
  await fc.assert(
    fc.property(valueArbitrary, valueArbitrary, createParserInput('note body'), (title, claim, body) => {
      const file = prependFrontMatter({ title }, body);
      expect(parseFrontMatter(file)).toEqual({ fields: { title }, body });
      expect(parseFrontMatter(editFrontMatter(file, { claim }))).toEqual({ fields: { title, claim }, body });
    }),
    getFuzzParameters(300),
  );
});

test('a section that the user added is preserved by two project updates with any content', async () => {
  const userSection = '## Our notes\n\nKept | as it is.\n';
  const textArbitrary = createParserInput('project state', 12);
  // Below a "# Next Steps", the user section would be a subsection, and would be replaced.
  const hasNoTopHeading = (before) => !/^\s*(#\s|=)/m.test(before);
  await fc.assert(
    fc.property(textArbitrary.filter(hasNoTopHeading), textArbitrary, (before, summary) => {
      const updateState = (state) => reviseState(state, { ...STATE_CHANGE, sections: { summary, next: '- New' } }).text;
      expect(discardRejectedInput(() => updateState(updateState(`# Project\n${before}\n\n${userSection}`)))).toContain(
        userSection,
      );
    }),
    getFuzzParameters(200),
  );
});

test('uninstall restores any AGENTS.md', async () => {
  const edit = createBlockEdit('AGENTS.md', 'Ours.', formatHtmlComment);
  await fc.assert(
    fc.property(createParserInput('note body'), (text) => {
      expect(discardRejectedInput(() => edit.remove(edit.add(edit.add(text)))) ?? '').toBe(text);
    }),
    getFuzzParameters(500),
  );
});

test('a script of quoted words parses to those words', async () => {
  const wordArbitrary = createParserInput('shell script', 6).filter((text) => !/\r|\$\{\{|<</.test(text));
  await fc.assert(
    fc.property(fc.array(wordArbitrary, { minLength: 1 }), (words) => {
      expect(parseShellScript(words.map(quoteWord).join(' '))).toEqual([{ words, redirects: [] }]);
    }),
    getFuzzParameters(200),
  );
});
