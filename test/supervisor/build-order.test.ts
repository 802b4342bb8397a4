import { expect, test } from 'vitest';
import { isNewerBuild } from '../../src/supervisor/socket.ts';

test('builds are ordered by semantic version, with a pre-release before its release', () => {
  const versions = ['0.1.9', '0.2.0-alpha', '0.2.0-rc.2', '0.2.0-rc.10', '0.2.0', '0.2.1-0', '0.10.0', '1.0.0'];
  for (const [index, version] of versions.entries()) {
    const older = versions.filter((other) => isNewerBuild({ version, time: '1' }, { version: other, time: '2' }));
    expect(older).toEqual(versions.slice(0, index));
  }
});

test('the build time decides between equal versions, and an invalid version is never newer', () => {
  const current = { version: '0.2.0+b', time: '1' };
  expect(isNewerBuild({ version: '0.2.0+a', time: '2' }, current)).toBe(true);
  expect(isNewerBuild({ version: '0.2.0+c', time: '1' }, current)).toBe(false);
  expect(isNewerBuild({ version: '0', time: '2' }, current)).toBe(false);
});
