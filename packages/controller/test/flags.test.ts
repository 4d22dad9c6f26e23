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
  [{ IMEX_DAEMON_LIFECYCLE: 'static' }, 'IMEX_DAEMON_LIFECYCLE'],
  [{ FEATURE_GATES: 'ComputeDomainDaemonSet=true' }, 'ComputeDomainDaemonSet'],
  [{ FEATURE_GATES: 'ComputeDomainChannelReservations=true' }, 'ComputeDomainChannelReservations'],
  [{ MAX_KEEP_WARM: '1d' }, '"1d" is not a duration'],
  [{ KEEP_WARM: '30' }, '"30" is not a duration'],
  [{ KEEP_WARM: '-1s' }, '"-1s" is not 0 or more'],
  [{ CD_DAEMON_PEER_CHECK_INTERVAL: '0s' }, 'is not above 0'],
  [{ CD_DAEMON_POD_LABELS: '{"a b":"c"}' }, 'a b: not a valid key'],
  [{ CD_DAEMON_POD_LABELS: '{"a":"b c"}' }, 'a: not a valid label value'],
  [{ CD_DAEMON_POD_LABELS: '{"resource.nvidia.com/computeDomain.cliqueID":"a"}' }, 'reserved'],
  [{ CD_DAEMON_POD_LABELS: '["a"]' }, 'expected a map'],
  [{ CD_DAEMON_POD_ANNOTATIONS: '{"version":1.10}' }, 'version: write it in quotes'],
  [{ CD_DAEMON_POD_ANNOTATIONS: '{"a":{"b":"c"}}' }, 'a: not a string'],
  [{ CD_DAEMON_POD_ANNOTATIONS: '{"compute-domains/restarts":"a"}' }, 'reserved'],
  [{ CD_DAEMON_EXTRA_ENV: '{"A":"b"}' }, 'expected a list'],
  [{ CD_DAEMON_EXTRA_ENV: '[{"name":"CLIQUE_ID","value":"a"}]' }, 'CLIQUE_ID is reserved'],
  [{ CD_DAEMON_EXTRA_ENV: '[{"name":"DNS_NAME_FORMAT","value":"plain"}]' }, 'use --dns-name-format'],
  [{ CD_DAEMON_EXTRA_ENV: '[{"name":"A"},{"name":"A"}]' }, 'A is set twice'],
  [{ CD_DAEMON_EXTRA_ENV: '[{"name":"A","vaule":"b"}]' }, 'vaule: not a known field'],
  [{ CD_DAEMON_EXTRA_ENV: '[{"name":"A","valueFrom":{}}]' }, 'needs exactly one source'],
  [{ CD_DAEMON_SECURITY_CONTEXT: '{"runAsUser":1000}' }, 'runAsUser: the daemon must run as root'],
  [{ CD_DAEMON_SECURITY_CONTEXT: '{"runAsNonRoot":true}' }, 'runAsNonRoot: the daemon must run as root'],
  [{ CD_DAEMON_SECURITY_CONTEXT: '{"fsGroup":1}' }, 'fsGroup: not a known field'],
  [{ LEADER_ELECTION_ENABLED: 'true', LEADER_ELECTION_LEASE_DURATION: '10s' }, 'lease-duration must be longer'],
  [{ LEADER_ELECTION_ENABLED: 'true', LEADER_ELECTION_RETRY_PERIOD: '10s' }, 'renew-deadline must be longer'],
])('%j is refused', (env, message) => expect(() => settings(env)).toThrow(message));
