/** Returns a snapshot text with content in every section, padded to approximately `bytes` bytes. */
export function buildSnapshotText({
  sections = 11,
  headline = 'The parser is half done.',
  plan = '1. Carry on.',
  bytes = 0,
} = {}) {
  const [headlineSection, planSection] = sections === 16 ? [3, 16] : [1, 9];
  const filler = Array.from({ length: Math.ceil(bytes / 64) }, (_, line) =>
    `Line ${line}: naïve 日本語 "quoted" $HOME \`tick\` \\ @api`.padEnd(57, '.'),
  );
  const buildBody = (number) => {
    if (number === headlineSection) return headline;
    if (number === planSection) return plan;
    return number === 4 && bytes > 0 ? filler.join('\n') : `Notes for part ${number}.`;
  };
  return Array.from({ length: sections }, (_, index) => `## ${index + 1}. Title\n${buildBody(index + 1)}\n`).join('\n');
}
