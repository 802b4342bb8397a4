import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { computeClaimTime, decideClaimAction } from '../../src/cluster/migration/claims.ts';

const CREATED_AT = '2027-01-01T00:00:00.000Z';
const OTHER_CREATED_AT = '2027-02-02T00:00:00.000Z';

test('after conflicting forced claims, only the machine with the latest claim keeps the agent', async () => {
  const claimTimesArbitrary = fc.uniqueArray(fc.integer({ min: 1, max: 1000 }), { minLength: 2, maxLength: 5 });
  const orderArbitrary = fc.array(fc.nat(), { maxLength: 20 });
  await fc.assert(
    fc.property(claimTimesArbitrary, fc.boolean(), orderArbitrary, (claimTimes, isClaimLost, order) => {
      const machines = claimTimes.map((at, index) => ({
        name: `m${index}`,
        localClaim: { born: CREATED_AT, at, offered: false },
      }));
      const buildClaim = ({ name, localClaim }) => ({ machine: name, ...localClaim, pack: null });
      let claim = isClaimLost ? undefined : buildClaim(machines[0]);
      for (const machine of [...order.map((index) => machines[index % machines.length]), ...machines, ...machines]) {
        const action = decideClaimAction(machine.name, machine.localClaim?.born, machine.localClaim, claim);
        if (action === 'publish') claim = buildClaim(machine);
        if (action === 'release') machine.localClaim = undefined;
        expect(['import', 'withdraw']).not.toContain(action);
      }
      const expectedOwner = `m${claimTimes.indexOf(Math.max(...claimTimes))}`;
      expect(claim.machine).toBe(expectedOwner);
      expect(machines.filter(({ localClaim }) => localClaim).map(({ name }) => name)).toEqual([expectedOwner]);
    }),
    { seed: 9 },
  );
});

const claim = { machine: 'other', born: CREATED_AT, at: 5, offered: true, pack: null };
const tombstone = { ...claim, removed: true };
const buildLocalClaim = (createdAt, at, offered) => ({ born: createdAt, at, offered });

test.each([
  [
    'a different agent with the same name',
    'none',
    'me',
    OTHER_CREATED_AT,
    buildLocalClaim(OTHER_CREATED_AT, 1, false),
    claim,
  ],
  ['its own claim with no local record', 'import', 'other', undefined, undefined, claim],
  ['its own claim on a removed agent', 'withdraw', 'other', undefined, claim, claim],
  ['its own tombstone', 'none', 'other', undefined, undefined, tombstone],
  ['a later tombstone of a local agent', 'release', 'me', CREATED_AT, buildLocalClaim(CREATED_AT, 1, true), tombstone],
  ['the tombstone of a different agent', 'publish', 'me', OTHER_CREATED_AT, undefined, tombstone],
  ['its own current offer', 'none', 'other', CREATED_AT, buildLocalClaim(CREATED_AT, 5, true), claim],
  [
    'its own offer that it has revoked locally',
    'publish',
    'other',
    CREATED_AT,
    buildLocalClaim(CREATED_AT, 5, false),
    claim,
  ],
  [
    'its own claim under a previous machine name',
    'publish',
    'me',
    CREATED_AT,
    buildLocalClaim(CREATED_AT, 5, true),
    claim,
  ],
])('the action of a machine for %s is %s', (_description, expectedAction, ...args) => {
  expect(decideClaimAction(...args)).toBe(expectedAction);
});

test.each([
  [1000, undefined, 1000],
  [1000, { at: 400 }, 1000],
  [1000, { at: 61_000 }, 61_001],
])('at time %i, the claim that follows %j has the time %i', (nowMs, previous, expectedMs) => {
  expect(computeClaimTime(nowMs, previous)).toBe(expectedMs);
});
