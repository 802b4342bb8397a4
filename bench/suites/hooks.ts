import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { pollUntil } from '../../src/util/async.ts';
import { installClaude } from '../../test/support/claude.ts';
import type { Sandbox } from '../../test/support/sandbox.ts';
import { computeMedian, measureBaselineMs, type ResultRow, runInSandbox } from '../measure.ts';

const TURN_COUNT = 15;

/** Times the real Claude Code in alternating runs with and without thrum's hooks. Each model turn writes one file. */
export function runSuite(): Promise<ResultRow[]> {
  return runInSandbox(undefined, async (sandbox) => {
    let [closeModel, turn] = [(): void => {}, 0];
    const requestTimesMs: number[] = [];
    const script = ({ results }: { results: string[] }): object | undefined => {
      requestTimesMs.push(performance.now());
      const input = { file_path: join(sandbox.repo, `file${turn}.txt`), content: 'text\n' };
      return results.length === 0 ? { tool: 'Write', input } : undefined;
    };
    const whenFinished = (close: () => void): void => {
      closeModel = close;
    };
    await installClaude(sandbox, script, { settings: { permissions: { allow: ['Write', 'Edit'] } }, whenFinished });
    try {
      await sandbox.thrum('tmux start --detach --name hooked --runtime claude');
      const variables = Object.entries(sandbox.env).flatMap(([name, value]) => ['-e', `${name}=${value}`]);
      await sandbox.tmux('new-session', '-d', '-s', 'bare', '-c', sandbox.repo, ...variables, 'claude');
      await pollUntil(async () => (await captureScreen(sandbox, 'bare')).includes('❯'), 60_000);
      const samples = { hooked: [] as number[][], bare: [] as number[][] };
      const bare: number[] = [];
      for (; turn < 2 * (TURN_COUNT + 1); turn++) {
        const session = turn % 2 ? 'bare' : 'hooked';
        await delay(1000);
        bare.push(measureBaselineMs());
        await sandbox.tmux('send-keys', '-t', `=${session}:`, '-l', `Write file ${turn}`);
        await delay(500);
        requestTimesMs.length = 0;
        const start = performance.now();
        await sandbox.tmux('send-keys', '-t', `=${session}:`, 'Enter');
        if (!(await pollUntil(() => requestTimesMs.length === 2, 30_000)))
          throw new Error(await captureScreen(sandbox, session));
        if (turn > 1) samples[session].push([requestTimesMs[0] - start, requestTimesMs[1] - requestTimesMs[0]]);
      }
      return ['from Enter to the model', 'around one file edit'].map((label, index) => {
        const [hooked, unhooked] = [samples.hooked, samples.bare].map(
          (all) => computeMedian(all.map((pair) => pair[index])) / computeMedian(bare),
        );
        return {
          label: `thrum's hooks add to Claude Code, ${label}`,
          value: hooked - unhooked,
          unit: 'N',
          floor: `it takes ${unhooked.toFixed(1)} N by itself`,
        };
      });
    } finally {
      closeModel();
    }
  });
}

function captureScreen(sandbox: Sandbox, session: string): Promise<string> {
  return sandbox.tmux('capture-pane', '-p', '-t', `=${session}:`);
}
