export interface FilePatch {
  name: string;
  added: number;
  removed: number;
  lines: { kind: 'added' | 'removed' | 'hunk' | 'same'; text: string }[];
}

const KINDS = { '+': 'added', '-': 'removed', '@': 'hunk' } as const;

/** Splits `patch` by file at each `diff --` header. A line inside a hunk cannot start with that prefix. */
export function parsePatch(patch: string): FilePatch[] {
  return patch
    .split(/(?:^|\n)diff --(?:git|cc) /)
    .slice(1)
    .map((text) => {
      const [title = '', ...rest] = text.replace(/\n$/, '').split('\n');
      const start = rest.findIndex((line) => line.startsWith('@@'));
      const header = start === -1 ? rest : rest.slice(0, start);
      const headerNotes = header.filter((line) => !/^(index |--- |\+\+\+ )/.test(line));
      const body = rest.slice(header.length).map((line) => ({
        kind: KINDS[line.charAt(0) as keyof typeof KINDS] ?? 'same',
        text: line,
      }));
      return {
        name: parseFileName(title, header),
        added: body.filter(({ kind }) => kind === 'added').length,
        removed: body.filter(({ kind }) => kind === 'removed').length,
        lines: [...headerNotes.map((line) => ({ kind: 'hunk' as const, text: line })), ...body],
      };
    });
}

/**
 * Returns the file name. Unless the file was renamed, `title` contains the name twice. Names can contain spaces, so
 * `title` is split at its midpoint.
 */
function parseFileName(title: string, header: string[]): string {
  const newName = header.find((line) => /^(rename|copy) to /.test(line))?.replace(/^\w+ to /, '');
  return newName ?? (/^"?\w\//.test(title) ? title.slice((title.length + 1) / 2).replace(/^("?)\w\//, '$1') : title);
}
