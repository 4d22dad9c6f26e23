import { expect, test } from 'vitest';
import { settings } from './fixtures.ts';

test("the defaults are those of NVIDIA's controller", () => {
  expect(settings({ NAMESPACE: '' })).toMatchObject({
    namespace: 'default',
    maxNodes: 18,
    imexMode: 'driverManaged',
    leaderElection: false,
    leaseNamespace: 'default',
    leaseName: 'nvidia-compute-domain-controller',
    leaseDurationMs: 15_000,
    renewDeadlineMs: 10_000,
    retryPeriodMs: 2000,
  });
});

test.each([
  [{ IMAGE_NAME: '' }, '(IMAGE_NAME) is missing'],
  [{ IMEX_ISOLATION: 'channel' }, 'channel isolation is not supported'],
  [{ IMEX_MODE: 'hostManaged' }, 'needs --feature-gates=HostManagedIMEXDaemon=true'],
  [{ ADDITIONAL_NAMESPACES: 'a,B' }, '"B" is not a valid namespace'],
  [{ CD_DAEMON_RESOURCES: '{"requests":{"cpu":"lots"}}' }, 'requests.cpu: not a quantity'],
  [{ CD_DAEMON_RESOURCES: 'cpu=1' }, '(CD_DAEMON_RESOURCES)'],
  [{ LEADER_ELECTION_ENABLED: 'true', LEADER_ELECTION_LEASE_DURATION: '10s' }, 'lease-duration must be longer'],
  [{ LEADER_ELECTION_ENABLED: 'true', LEADER_ELECTION_RETRY_PERIOD: '10s' }, 'renew-deadline must be longer'],
])('%j is refused', (env, message) => expect(() => settings(env)).toThrow(message));
