// Preloaded into the supervisor. On SIGUSR2, collects garbage and reports the size of live memory. The resident set
// size would overstate that size.
const { renameSync, writeFileSync } = require('node:fs');

if (process.argv[1]?.endsWith('supervisor.cjs')) {
  const report = process.env.SOAK_REPORT;
  // Otherwise the agents that the supervisor restarts would inherit these variables.
  delete process.env.NODE_OPTIONS;
  delete process.env.SOAK_REPORT;
  require('node:v8').setFlagsFromString('--expose-gc');
  const collect = require('node:vm').runInNewContext('gc');
  process.on('SIGUSR2', () => {
    // Buffers that the first collection releases are subtracted from the memory usage only after a second collection.
    collect();
    collect();
    writeFileSync(`${report}.tmp`, JSON.stringify(process.memoryUsage()));
    renameSync(`${report}.tmp`, report);
  });
}
