import { distance } from 'fastest-levenshtein';

/** Returns up to three of `names` that are similar to `userInput`, by ascending edit distance. */
export function suggestNames(userInput: string, names: readonly string[]): string[] {
  const query = userInput.slice(0, 100).toLowerCase();
  return names
    .map((name) => ({ name, editDistance: name.includes(query) || query.includes(name) ? 1 : distance(query, name) }))
    .filter(({ editDistance }) => editDistance <= (query.length < 3 ? 1 : Math.max(2, query.length / 3)))
    .sort((a, b) => a.editDistance - b.editDistance)
    .slice(0, 3)
    .map(({ name }) => name);
}
