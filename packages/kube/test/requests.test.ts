import { describe, expect, test, vi } from 'vitest';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { ApiError, isAbsent, isRefusal, isStale, retryAfterOf, toApiError } from '../src/client/api-error.ts';
import { fieldEquals, isNewer, NODES, PODS, pathOf } from '../src/client/resource.ts';
import { encodeBody, pointer } from '../src/client/write.ts';
import { retryUntilAborted } from '../src/runtime/retry.ts';

describe('a failure', () => {
  const invalid = { reason: 'Invalid', message: 'bad', details: { causes: [{}] } };
  test.each([
    ['a conflict', { code: 409, body: {} }, 'stale'],
    ['a failed patch test', { code: 422, body: { reason: 'Invalid', details: {} }, wasJsonPatch: true }, 'stale'],
    ['another UID', { code: 422, body: { ...invalid, details: { causes: [{ field: 'metadata.uid' }] } } }, 'stale'],
    ['an invalid patch', { code: 422, body: invalid, wasJsonPatch: true }, 'refusal'],
    ['an object too large for etcd', { code: 500, body: { message: 'etcdserver: request is too large' } }, 'refusal'],
    ['a quota', { code: 403, body: {} }, 'refusal'],
    ["a proxy's error page", { code: 502, body: '<html>' }, 'passing'],
    ['an expired token', { code: 401, body: {} }, 'passing'],
  ])('%s is read for what it is', (_, failure, kind) => {
    const error = toApiError(failure);
    expect([isStale(error), isRefusal(error)]).toEqual([kind === 'stale', kind === 'refusal']);
  });

  test('proves an object absent only when the API server itself says so', () => {
    const notFound = (details) => toApiError({ code: 404, body: { reason: 'NotFound', code: 404, details } });
    expect([{ name: 'a' }, {}].map(notFound).map(isAbsent)).toEqual([true, false]);
    expect(isAbsent(toApiError({ code: 404, body: 'default backend - 404' }))).toBe(false);
  });

  test.each([
    ['3', 3000],
    ['86400', 300_000],
    ['-1', 0],
    ['soon', 0],
  ])('with Retry-After %j waits %d ms', (retryAfter, ms) => {
    expect(retryAfterOf(toApiError({ code: 429, body: '', retryAfter }))).toBe(ms);
  });
});

describe('retrying', () => {
  test('honours Retry-After, logs a repeated fault once and a conflict never', async () => {
    const [clock, log] = [new PausedClock(), { warn: vi.fn(), error: vi.fn() }];
    const faults = [new ApiError(409, 'Conflict', 'c'), ...Array(2).fill(new ApiError(429, '', 'busy', 20_000))];
    const options = { clock, random: Math.random, log, signal: new AbortController().signal, task: 'write' };
    const doneAt = retryUntilAborted(options, async () =>
      faults.length > 0 ? Promise.reject(faults.shift()) : clock.now(),
    );
    await clock.advance(60_000);
    expect(await doneAt).toBeGreaterThan(40_000);
    expect([log.warn.mock.calls, log.error.mock.calls]).toEqual([[['cannot write; retrying', { error: 'busy' }]], []]);
  });
});

describe('a path', () => {
  test('escapes names and selectors', () => {
    const fieldSelector = fieldEquals('metadata.name', 'a,b');
    expect(pathOf({ resource: PODS, namespace: 'ns', name: 'a?b' }, { fieldSelector, limit: undefined })).toBe(
      '/api/v1/namespaces/ns/pods/a%3Fb?fieldSelector=metadata.name%3Da%5C%2Cb',
    );
    expect(pointer('labels', 'a/b~c', 0)).toBe('/labels/a~1b~0c/0');
  });

  test.each(['', '..', 'a/b'])('refuses the name %j, which would address something else', (name) => {
    expect(() => pathOf({ resource: NODES, name })).toThrow('not a valid name');
  });
});

test('versions compare as numbers of any size', () => {
  expect([isNewer('10', '9'), isNewer('9007199254740993', '9007199254740992'), isNewer('5', '5')]).toEqual([
    true,
    true,
    false,
  ]);
});

test('the body of an apply has no character that YAML refuses or takes for a line break', () => {
  const body = { text: '\u007f\u0085\u2028\ufeff\uffff\n🙂' };
  const encoded = encodeBody({ verb: 'apply', body });
  expect([JSON.parse(encoded), encoded.replace('🙂', '')]).toEqual([body, expect.stringMatching(/^[ -~]*$/)]);
});
