// The layers of docs/architecture.md. `npm run lint` enforces them, for type imports too.

/** Imported by file, by both the server and the clients. */
const SHARED_LAYERS = [['util'], ['store', 'git', 'tmux', 'processes'], ['protocol'], ['framework']];
/** Imported through an `index.ts`. */
const SERVER_LAYERS = [
  ['config', 'intents', 'runtimes', 'briefing'],
  ['snapshots'],
  ['worktrees'],
  ['agents'],
  ['messages'],
  ['team', 'notifications'],
  ['commitments', 'memory'],
  ['repomap', 'install', 'cluster'],
  ['landing', 'mirror'],
  ['supervisor'],
];
const CLIENT_LAYERS = [['client'], ['cli', 'mcp', 'sdk', 'scripted-agent']];

const matchDirectories = (directories) => `^src/(${directories.join('|')})/`;

/** Returns one rule for each of `layers`: it may import only itself, `baseLayers` and the layers before it. */
function defineLayerRules(layers, baseLayers) {
  return layers.map((directories, index) => ({
    name: `${directories.join('-')}-imports-lower-layers`,
    severity: 'error',
    from: { path: matchDirectories(directories) },
    to: {
      path: '^(src|scripts|test|web)/',
      pathNot: matchDirectories(['$1', ...baseLayers.flat(), ...layers.slice(0, index).flat()]),
    },
  }));
}

const ALL_DIRECTORIES = [...SHARED_LAYERS, ...SERVER_LAYERS, ...CLIENT_LAYERS, 'offline'].flat();

module.exports = {
  forbidden: [
    ...defineLayerRules([...SHARED_LAYERS, ...SERVER_LAYERS], []),
    ...defineLayerRules(CLIENT_LAYERS, SHARED_LAYERS),
    ...defineLayerRules([['offline']], [...SHARED_LAYERS, ...SERVER_LAYERS, 'client']),
    {
      name: 'modules-are-imported-through-an-entry',
      severity: 'error',
      from: { path: '^src/([^/]+)/' },
      to: { path: matchDirectories(SERVER_LAYERS.flat()), pathNot: ['^src/$1/', '/index\\.ts$'] },
    },
    {
      name: 'every-directory-has-a-layer',
      severity: 'error',
      from: {},
      to: { path: '^src/', pathNot: matchDirectories(ALL_DIRECTORIES) },
    },
    {
      // Every notification must pass the outbox, which is the only caller of a channel's `send`.
      name: 'only-the-outbox-sends-to-channels',
      severity: 'error',
      from: { pathNot: '^src/notifications/(channels/|config\\.ts|outbox(-sender)?\\.ts)' },
      to: { path: '^src/notifications/channels/', pathNot: '/channel\\.ts$' },
    },
    {
      name: 'web-imports-no-server-code',
      severity: 'error',
      from: { path: '^web/' },
      to: { path: '^src/', pathNot: matchDirectories(['util', 'protocol']) },
    },
    {
      name: 'imports-resolve',
      severity: 'error',
      from: {},
      to: { couldNotResolve: true, path: '^\\.\\.?/.*\\.tsx?$' },
    },
  ],
  options: { tsPreCompilationDeps: true, doNotFollow: { path: 'node_modules' } },
};
