import { parseCommandLine } from '@compute-domains/service/flags';
import { expect, test } from 'vitest';
import { CHECK_FLAGS, DAEMON_FLAGS, DAEMON_PROGRAM } from '../src/flags.ts';

const ENV = {
  COMPUTE_DOMAIN_UUID: 'uid',
  CLIQUE_ID: 'cluster.1',
  NODE_NAME: 'node',
  POD_IP: '10.0.0.1',
  POD_UID: 'pod-uid',
  POD_NAME: 'pod',
  POD_NAMESPACE: 'driver',
  FEATURE_GATES: 'ComputeDomainCliques=true,Unrelated=false,',
};
const read = (changes) =>
  parseCommandLine(DAEMON_PROGRAM, ['-v', '4', 'run'], { ...ENV, ...changes }).read(DAEMON_FLAGS);

test("the command line and variables of NVIDIA's DaemonSet are enough", () => {
  expect(read({})).toMatchObject({
    verbosity: 4,
    cliqueID: 'cluster.1',
    maxNodes: 18,
    imexDir: '/imexd',
    hostsFile: '/etc/hosts',
  });
});

test('check needs no variable, and an empty clique ID means no fabric', () => {
  const invocation = parseCommandLine(DAEMON_PROGRAM, ['-v', '4', 'check'], { CLIQUE_ID: '' });
  expect(invocation.read(CHECK_FLAGS)).toEqual({ imexDir: '/imexd' });
});

test.each(['--imex-peers', '--imex-peers=false'])('check accepts %s', (flag) => {
  expect(parseCommandLine(DAEMON_PROGRAM, ['-v', '4', 'check', flag], {}).command).toBe('check');
});

test("the defaults of NVIDIA's later releases are accepted", () => {
  const FEATURE_GATES = 'ComputeDomainChannelReservations=false,ComputeDomainDaemonSet=false,';
  expect(read({ FEATURE_GATES, IMEX_DAEMON_LIFECYCLE: 'perComputeDomain' }).daemonLifecycle).toBe('perComputeDomain');
});

test.each([
  ['COMPUTE_DOMAIN_UUID', undefined, 'CDI'],
  ['POD_IP', 'pod.example', 'not an IP address'],
  ['CLIQUE_ID', '../x', 'not an ID'],
  ['MAX_NODES_PER_IMEX_DOMAIN', '1025', 'from 1 to 1024'],
  ['FEATURE_GATES', 'ComputeDomainCliques=false,', 'not supported'],
  ['FEATURE_GATES', 'ComputeDomainChannelReservations=true,', 'ComputeDomainChannelReservations=true is not supported'],
  ['FEATURE_GATES', 'ComputeDomainDaemonSet=1', 'ComputeDomainDaemonSet=true is not supported'],
  ['IMEX_DAEMON_LIFECYCLE', 'static', '"static" is not supported'],
  ['IMEX_DAEMON_LIFECYCLE', 'hostManaged', '--imex-mode=hostManaged'],
  ['IMEX_DIR', '/a\nb', 'on one line'],
])('%s=%j is refused by name', (variable, value, cause) => {
  expect(() => read({ [variable]: value })).toThrow(new RegExp(`\\(${variable}\\).*${cause}`));
});
