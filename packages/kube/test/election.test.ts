import { describe, expect, onTestFinished, test } from 'vitest';
import { sleep, untilAborted } from '../../service/src/clock.ts';
import { silentLogger } from '../../service/src/log.ts';
import { PausedClock, settle } from '../../service/test/paused-clock.ts';
import { ApiError } from '../src/client/api-error.ts';
import { Election } from '../src/leader/election.ts';
import { claimLease, msUntilFree, parseLease } from '../src/leader/lease.ts';

const SETTINGS = {
  namespace: 'ns',
  name: 'lease',
  leaseDurationMs: 15_000,
  renewDeadlineMs: 10_000,
  retryPeriodMs: 2000,
};

/** Candidates around one compare-and-swap cell. */
function contest() {
  const clock = new PausedClock();
  const cell = { lease: undefined, version: 0 };
  function join(identity, windDownMs = 0) {
    const candidate = { stop: new AbortController(), cutOff: false, losesReplies: false, terms: [] };
    const reach = async (signal) => {
      if (candidate.cutOff) await untilAborted(signal);
      signal.throwIfAborted();
    };
    const client = {
      get: (_, { signal }) => reach(signal).then(() => cell.lease),
      async write({ body }, { signal }) {
        await reach(signal);
        if (body.metadata.resourceVersion !== cell.lease?.metadata.resourceVersion)
          throw new ApiError(409, 'Conflict', '');
        cell.lease = { ...body, metadata: { resourceVersion: String(++cell.version) } };
        if (candidate.losesReplies) throw new Error('connection reset');
        return cell.lease;
      },
    };
    const lead = async (term) => {
      const record = { ...term, from: clock.now() };
      candidate.terms.push(record);
      await untilAborted(term.signal);
      await sleep(clock, windDownMs);
      record.to = clock.now();
    };
    void new Election({ client, clock, log: silentLogger, settings: { ...SETTINGS, identity } }).run(
      lead,
      candidate.stop.signal,
    );
    onTestFinished(() => candidate.stop.abort());
    return candidate;
  }
  return { clock, cell, join };
}

describe('an election', () => {
  test('of two that start together has one leader, for as long as it renews', async () => {
    const { clock, join } = contest();
    const [a, b] = [join('a'), join('b')];
    await clock.advance(60_000);
    expect([...a.terms, ...b.terms].map(({ signal }) => signal.aborted)).toEqual([false]);
  });

  test('ends the term of a leader that is cut off before a standby starts, within the lease and one period', async () => {
    const { clock, cell, join } = contest();
    const [a, b] = [join('a'), join('b')];
    await clock.advance(4000);
    a.cutOff = true;
    await clock.advance(17_000);
    expect(a.terms[0].to).toBeLessThan(b.terms[0].from);
    a.cutOff = false;
    await clock.advance(30_000);
    expect([a.terms.length, cell.lease.spec]).toMatchObject([1, { holderIdentity: 'b', leaseTransitions: 1 }]);
  });

  test('lets a leader that was frozen send nothing, even before its timers have run', async () => {
    const { clock, join } = contest();
    const { terms } = join('a');
    await settle();
    expect(terms[0].beforeSend).not.toThrow();
    clock.jump(SETTINGS.renewDeadlineMs);
    expect(terms[0].beforeSend).toThrow('no longer the leader');
  });

  test('hands over after a shutdown only once the work has ended, and then within one period', async () => {
    const { clock, join } = contest();
    const [a, b] = [join('a', 3000), join('b')];
    await clock.advance(100);
    a.stop.abort();
    await clock.advance(2999);
    expect(b.terms).toEqual([]);
    await clock.advance(1 + SETTINGS.retryPeriodMs);
    expect(b.terms).toHaveLength(1);
  });

  test('keeps the term when the reply to a renewal is lost', async () => {
    const { clock, join } = contest();
    const a = join('a');
    await settle();
    a.losesReplies = true;
    await clock.advance(SETTINGS.retryPeriodMs);
    a.losesReplies = false;
    await clock.advance(30_000);
    expect(a.terms.map(({ signal }) => signal.aborted)).toEqual([false]);
  });
});

describe('a lease', () => {
  test("expires by how long it was seen unchanged, not by its holder's clock", () => {
    const spec = { holderIdentity: 'other', leaseDurationSeconds: 15, renewTime: '1970-01-01T00:00:00.000000Z' };
    const lease = parseLease({ metadata: { resourceVersion: '1' }, spec });
    expect([0, 14_000, 15_000].map((ms) => msUntilFree(lease, 'me', ms))).toEqual([15_000, 1000, 0]);
  });

  test('has times with six fractional digits', () => {
    expect(claimLease(undefined, SETTINGS, new Date(1)).body.spec.renewTime).toBe('1970-01-01T00:00:00.001000Z');
  });
});
