import { describe, expect, test, vi } from 'vitest';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { create } from '../src/children/steps.ts';
import { Executor } from '../src/executor.ts';
import { TakeoverGuard } from '../src/status/takeover-guard.ts';
import { StatusWriter } from '../src/status/writer.ts';
import { domain } from './fixtures.ts';

/** Every write is answered with the object as it already was, as when it has changed nothing. */
function start(stored) {
  const [clock, verbs, log] = [new PausedClock(), [], { info() {}, debug() {}, warn: vi.fn() }];
  const client = { write: async ({ verb }) => verbs.push(verb) && stored };
  const cache = { domain: () => stored, informerOf: () => ({ get: () => stored, absorb() {} }) };
  const context = { clock, random: Math.random, client, cache };
  const request = (key, hasTurn = true) => ({ key, log, call: {}, awaitTurn: async () => hasTurn });
  return { context, executor: new Executor(context), verbs, request };
}

describe('a step', () => {
  const step = create({ resource: { kind: 'ResourceClaimTemplate' }, namespace: 'team', name: 'channel' }, {});

  test('is held back when it is repeated for one domain, but not for a new domain with the same names', async () => {
    const { executor, request } = start(domain());
    const held = [];
    for (const uid of ['first', 'second', 'third', 'third']) held.push((await executor.run(step, request(uid))) > 0);
    expect(held).toEqual([false, false, false, true]);
  });

  test('is not sent when its domain has turned urgent while it waited', async () => {
    const { executor, request, verbs } = start(domain());
    expect([await executor.run(step, request('uid', false)), verbs]).toEqual([1, []]);
  });
});

test("a status that an apply cannot change, being another field manager's, is patched at once", async () => {
  const stored = { ...domain(), status: { status: 'Ready', nodes: [] } };
  const { context, executor, request, verbs } = start(stored);
  const desired = { status: { status: 'NotReady', nodes: [] }, nodeBytes: 0 };
  await new StatusWriter(context, executor, new TakeoverGuard()).write(stored, desired, false, request('uid'));
  expect(verbs).toEqual(['apply', 'merge']);
});
