import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Sandbox } from '../test/support/sandbox.ts';

const VOCABULARY_SIZE = 20_000;

/**
 * Writes `count` notes of 10 to 40 words with a Zipf distribution, and returns the seeded random number generator.
 * Every 50th note is a near-duplicate of the previous one.
 */
export async function addNotes(sandbox: Sandbox, count: number): Promise<() => number> {
  let seed = 7;
  const random = (): number => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed / 2_147_483_647;
  };
  const directory = await sandbox.thrum('memory path');
  let text = '';
  for (let number = 0; number < count; number++) {
    text = number % 50 === 49 ? `${text} Really.` : generateSentence(random);
    const frontMatter = `id: m-${number}\nkind: fact\nscope: repo\nas_of: ${new Date(1.7e12 + number * 6e4).toISOString()}`;
    writeFileSync(join(directory, `m-${number}.md`), `---\n${frontMatter}\nauthor: operator\n---\n${text}\n`);
  }
  return random;
}

export function generateSentence(random: () => number): string {
  return `${Array.from({ length: 10 + Math.floor(random() * 30) }, () => pickWord(random)).join(' ')}.`;
}

export function pickWord(random: () => number): string {
  return generateWord(Math.floor(VOCABULARY_SIZE ** random()));
}

export function generateWord(rank: number): string {
  return ((rank * 2_654_435_761) % 2 ** 31).toString(26).replace(/\d/g, (digit) => 'qrstuvwxyz'[Number(digit)] ?? '');
}
