import { MAX_ENTRY_MESSAGE_LENGTH } from '@compute-domains/api/reasons';
import { systemClock } from '@compute-domains/service/clock';
import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { holds, textOf } from '../../service/test/property.ts';
import { readProbe } from '../src/imex/answer.ts';
import { runTool } from '../src/imex/ctl.ts';
import { judgeLinks } from '../src/peers/links.ts';

const exited = (stdout, code = 0, stderr = '') => ({ kind: 'exited', code, stdout, stderr });
const FITS_AN_ENTRY = new RegExp(`^\\P{Cc}{1,${MAX_ENTRY_MESSAGE_LENGTH}}$`, 'u');

describe('-q', () => {
  test('is ready on exit code 0 with exactly READY, and otherwise gives a cause that fits an entry', () => {
    const output = fc.oneof(fc.constant('READY\n'), textOf('READY', 'NOT_', '\n', '\r', ' ', '[x]', 'X'.repeat(300)));
    return holds(fc.tuple(output, fc.constantFrom(0, 1, 'SIGKILL'), output), ([stdout, code, stderr]) => {
      const answer = readProbe(exited(stdout, code, stderr));
      expect(answer.kind === 'ready').toBe(code === 0 && stdout === 'READY\n');
      if (answer.kind !== 'ready') expect(answer.message).toMatch(FITS_AN_ENTRY);
    });
  });

  test.each([
    ['INITIALIZING', false],
    ['SOMETHING_NEW', false],
    ['WAITING_FOR_PEERS', true],
    ['WAITING_FOR_RECOVERY', true],
  ])('after %s, that a signal is safe is %s', (state, up) => {
    expect(readProbe(exited(`${state}\n`))).toEqual({ kind: 'notReady', up, message: `IMEX answers ${state}` });
  });

  test('gives the same message for the same fault at another time', () => {
    const { message } = readProbe(exited('', 1, '[Jan 01 10:00:00] [ERROR] [tid 7] cannot connect\n'));
    expect(message).toBe('nvidia-imex-ctl exited with 1: cannot connect');
  });

  test('keeps all the output of a failure for the log, or both ends of a long one', () => {
    expect(readProbe(exited('cause\ndetail\n', 1, 'usage\n')).output).toBe('cause\ndetail\nusage');
    const { output } = readProbe(exited(`cause\n${'x'.repeat(60_000)}`, 1, 'end'));
    expect(output).toMatch(/^cause\nx+\n\(55914 characters left out\)\nx+\nend$/);
  });
});

describe('-N -j', () => {
  const PEERS = new Map([[1, 'node-1']]);
  const report = (link, version = '580') =>
    JSON.stringify({
      status: 'DEGRADED',
      nodes: {
        0: { version: '580', connections: { ...(link && { 1: { status: link } }), 2: { status: 'NEVER_CONNECTED' } } },
        1: { version },
        2: { status: 'UNAVAILABLE', version: '' },
      },
    });

  test('finds nothing in empty slots, a DEGRADED status or a banner', () => {
    expect(judgeLinks(exited(`Connecting...\n${report('CONNECTED')}\ndone\n`), 0, PEERS)).toBeUndefined();
  });

  test.each([
    [report('INVALID', '570'), 'VersionMismatch', 'runs 580, unlike node-1 (570)'],
    [report('SOMETHING_NEW'), 'PeersDisconnected', 'not connected to node-1 (SOMETHING_NEW)'],
    [report('VERSION_MISMATCH', ''), 'VersionMismatch', 'runs 580, unlike node-1 (unknown)'],
    [report('MAP_MISMATCH'), 'PeersDisconnected', 'the node lists differ: not connected to node-1 (MAP_MISMATCH)'],
    [report('RECOVERING'), 'PeersDisconnected', 'the connection was lost: not connected to node-1 (RECOVERING)'],
    [report(undefined), 'PeerLinksUnknown', 'IMEX lists no link to node-1'],
  ])('names the peer in finding %#', (stdout, reason, message) => {
    expect(judgeLinks(exited(stdout), 0, PEERS)).toMatchObject({ reason, message });
  });

  test.each([
    [
      report('INVALID', '570'),
      { driverVersion: '580', count: 1, peers: [{ node: 'node-1', cause: 'version', driverVersion: '570' }] },
    ],
    [report('AUTH_ERROR'), { count: 1, peers: [{ node: 'node-1', cause: 'authentication' }] }],
    [report('NEVER_CONNECTED'), { count: 1, peers: [{ node: 'node-1', cause: 'unreachable' }] }],
    [report(undefined), undefined],
  ])('gives the same as fields: %#', (stdout, details) => {
    expect(judgeLinks(exited(stdout), 0, PEERS).details).toEqual(details);
  });

  test('puts a stated cause first, where neither other peers nor long names can push it out', () => {
    const states = ['CONNECTED', ...Array(4).fill('NEVER_CONNECTED'), 'NODE_MAP_MISMATCH'];
    const connections = Object.fromEntries(states.map((status, index) => [index, { status }]));
    const peers = new Map([1, 2, 3, 4, 5].map((index) => [index, `${index}`.repeat(253)]));
    const { message, details } = judgeLinks(exited(JSON.stringify({ nodes: { 0: { connections } } })), 0, peers);
    expect(message).toContain('to 555');
    expect([details.count, ...details.peers.map(({ cause }) => cause)]).toEqual([
      5,
      'nodeList',
      'unreachable',
      'unreachable',
    ]);
  });

  test('that is cut short or malformed is unknown, and never a clean bill', () => {
    const sound = report('CONNECTED');
    const cutShort = fc.nat(sound.length - 1).map((length) => sound.slice(0, length));
    const misshapen = fc.jsonValue().map((node) => JSON.stringify({ nodes: { 0: node } }));
    return holds(fc.oneof(cutShort, misshapen, fc.json(), textOf('{', '}', '"nodes":')), (stdout) => {
      expect(judgeLinks(exited(stdout), 0, PEERS).reason).toBe('PeerLinksUnknown');
    });
  });

  test('gives a message that fits an entry, whatever the states are called', () =>
    holds(textOf('\n', '\u001b[0m', 'X'.repeat(300)), (link) => {
      expect(judgeLinks(exited(report(link)), 0, PEERS).message).toMatch(FITS_AN_ENTRY);
    }));
});

describe('running the tool', () => {
  const limits = { timeoutMs: 60_000, maxBytes: 1000 };
  const shell = (script, clock = systemClock) => runTool('sh', ['-c', script], limits, clock);

  test('returns its output and exit code', async () => {
    expect(await shell('echo out; echo err >&2; exit 3')).toEqual(exited('out\n', 3, 'err\n'));
  });

  test.each(['', '>&2'])('cuts endless output off at the cap %s', async (redirection) => {
    expect(await shell(`yes ${redirection}`)).toMatchObject({
      kind: 'failed',
      message: 'sh printed over 1000 bytes',
      output: expect.stringMatching(/^y\ny\n/),
    });
  });

  test('gives up on one that hangs', async () => {
    const clock = new PausedClock();
    const [result] = await Promise.all([shell('sleep 600', clock), clock.advance(61_000)]);
    expect(result).toEqual({ kind: 'failed', message: 'sh did not answer within 60s' });
  });

  test('names one that is missing', async () => {
    expect((await runTool('no-such-tool', [], limits, systemClock)).message).toBe('no-such-tool was not found on PATH');
  });
});
