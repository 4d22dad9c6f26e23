import { expect, test } from 'vitest';
import { diagnose } from '../src/doctor/checks.ts';
import { parseControllerDeployment, parseControllerLease } from '../src/state/controllers.ts';

const metadata = (name) => ({ name, namespace: 'driver', uid: name, resourceVersion: '1' });
const NOW = new Date('2026-01-01T00:01:00Z');

function deployment(name, container, replicas = 1, readyReplicas = replicas) {
  const template = { spec: { containers: [{ command: ['compute-domain-controller'], ...container }] } };
  return parseControllerDeployment({
    metadata: metadata(name),
    spec: { replicas, template },
    status: { readyReplicas },
  });
}

const electing = (lease) => ({
  env: [
    { name: 'LEADER_ELECTION_ENABLED', value: 'true' },
    { name: 'LEADER_ELECTION_LEASE_LOCK_NAME', value: lease },
    { name: 'LEADER_ELECTION_LEASE_LOCK_NAMESPACE', valueFrom: {} },
  ],
});

function lease(name, renewTime = '2026-01-01T00:00:58.000000Z', holderIdentity = 'pod') {
  return parseControllerLease({ metadata: metadata(name), spec: { holderIdentity, renewTime } }, NOW);
}

test('a controller is known by its command, and its lease by its flags or variables', () => {
  expect(deployment('other', { command: ['compute-domain-controller-proxy'] })).toBeUndefined();
  expect(deployment('a', electing('x')).lease).toBe('driver/x');
  expect(deployment('a', { ...electing('x'), args: ['--leader-election-enabled=false'] }).lease).toBeUndefined();
  const script = 'exec /bin/compute-domain-controller --leader-election-enabled --leader-election-lease-lock-name y';
  expect(deployment('a', { command: ['sh', '-c'], args: [script] }).lease).toBe('default/y');
});

const ours = deployment('ours', electing('a'), 2);
const EXPIRED = '2026-01-01T00:00:30.000000Z';

test.each([
  ['one leader', [ours], [lease('a')], 'Pass Pass'],
  [
    'a retired rival and its old lease',
    [ours, deployment('b', electing('b'), 0)],
    [lease('a'), lease('b', EXPIRED)],
    'Pass Pass',
  ],
  ['one replica without a lease', [deployment('a', {})], [], 'Pass Pass'],
  ['two replicas without a lease', [deployment('a', {}, 2)], [], 'Pass Fail'],
  ['a rival without a lease', [ours, deployment('b', {})], [lease('a')], 'Pass Fail'],
  ['a rival outside the cluster', [ours], [lease('a'), lease('b')], 'Pass Fail'],
  ['a rival on the same lease', [ours, deployment('b', electing('a'))], [lease('a')], 'Pass Warn'],
  ['ready pods that do not renew', [ours], [lease('a', EXPIRED)], 'Fail Pass'],
  ['a lease that was given up', [], [lease('a', undefined, '')], 'Fail Pass'],
  ['nothing', [], [], 'Fail Pass'],
])('leader and single controller with %s', (_, deployments, leases, expected) => {
  const { checks } = diagnose({ controllers: { deployments, leases, exhaustive: true }, webhook: {} }, ['kubectl']);
  const resultOf = (wanted) => checks.find(({ name }) => name === wanted).result;
  expect(`${resultOf('Leader')} ${resultOf('SingleController')}`).toBe(expected);
});
