import type { Readable } from 'node:stream';

/**
 * Calls `onLine` for each complete line of `stream`, and destroys `stream` if an incomplete line exceeds `maxLength`.
 * Avoids `node:readline`, whose load time would slow every start of the executable.
 */
export function subscribeToLines(
  stream: Readable,
  onLine: (line: string) => void,
  maxLength = Number.POSITIVE_INFINITY,
): void {
  let partialLine = '';
  stream.setEncoding('utf8');
  stream.on('data', (chunk: string) => {
    const lines = chunk.split('\n');
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop() ?? '';
    if (partialLine.length > maxLength) stream.destroy();
    for (const line of lines) onLine(line);
  });
}
