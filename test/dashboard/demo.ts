/** Starts `thrum demo --stay` in `sandbox`, and resolves once it has printed the repository path and the URL. */
export async function startDemo(sandbox) {
  const subprocess = sandbox.run('demo --stay', { cwd: sandbox.directory });
  let stdout = '';
  const [, repository, dashboardUrl] = await new Promise((resolve, reject) => {
    subprocess.stdout.on('data', (chunk) => {
      stdout += chunk;
      const match = /Repository: (\S+)\n +Dashboard: (\S+)\n/.exec(stdout);
      if (match) resolve(match);
    });
    subprocess.then(({ all }) =>
      reject(new Error(`thrum demo exited before it printed the dashboard URL. Its output:\n${all}`)),
    );
  });
  const stop = () => {
    subprocess.kill('SIGINT');
    return subprocess;
  };
  return { repository, dashboardUrl, stop };
}
