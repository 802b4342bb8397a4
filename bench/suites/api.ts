import { connectMcpClient } from '../everything/transports.ts';
import { measureDurationMs, measureRelativeTime, measureThrumMs, type ResultRow, runInSandbox } from '../measure.ts';

const AGENT_COUNT = 200;

export function runSuite(): Promise<ResultRow[]> {
  return runInSandbox(undefined, async (sandbox) => {
    const { host, searchParams } = new URL(await sandbox.thrum('feed --url'));
    const callOperation = async (operation: string, input: object = {}): Promise<void> => {
      const headers = { authorization: `Bearer ${searchParams.get('token')}` };
      const response = await fetch(`http://${host}/api/${operation}`, {
        method: 'POST',
        headers,
        body: JSON.stringify(input),
      });
      const body = await response.text();
      if (!response.ok) throw new Error(body);
    };
    for (let index = 0; index < AGENT_COUNT; index++) {
      await callOperation('worktree.create', {
        worktree: `a${index}`,
        name: `a${index}`,
        role: 'implementer',
        module: 'all',
        runtime: 'scripted',
      });
    }
    const client = await connectMcpClient(sandbox);
    const samples: [string, () => number | Promise<number>][] = [
      // HTTP is measured first, because the next samples block this process for longer than the keep-alive timeout.
      ['team over HTTP', () => measureDurationMs(() => callOperation('team'))],
      ['status --line', () => measureThrumMs(sandbox, ['status', '--line'])],
      ['completing an agent name', () => measureThrumMs(sandbox, ['__complete', 'wake', 'a1'])],
      ['team over MCP', () => measureDurationMs(() => client.callTool({ name: 'team' }))],
    ];
    const rows: ResultRow[] = [];
    for (const [label, takeSample] of samples)
      rows.push({
        label: `${label}, ${AGENT_COUNT} agents`,
        value: await measureRelativeTime(15, takeSample),
        unit: 'N',
      });
    await client.close();
    return rows;
  });
}
