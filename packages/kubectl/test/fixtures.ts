import { parseClique } from '@compute-domains/api/clique';
import { parseDomain } from '@compute-domains/api/domain';
import {
  CLIQUE_LABEL,
  DOMAIN_LABEL,
  FINALIZER,
  PEER_SETTINGS_ANNOTATION,
  RESIDENT_LABEL,
} from '@compute-domains/api/names';
import { parseDaemonPod } from '@compute-domains/api/pod';
import { ANALYZERS } from '../src/analyzers/all.ts';
import { unseenIn } from '../src/documents.ts';
import { answer, reportList } from '../src/report/answer.ts';
import { NOT_ALLOWED } from '../src/state/controllers.ts';
import { domainStateOf, statusOnly } from '../src/state/domain.ts';
import { objectsOfDomain, stateOf } from '../src/state/state.ts';

const meta = (name, labels = {}) => ({
  name,
  namespace: 'driver',
  uid: `uid-${name}`,
  resourceVersion: '1',
  labels: { [DOMAIN_LABEL]: 'uid-train', ...labels },
});

export const rackID = (rack) => `${String(rack).padStart(8, '0')}-faaa-4b8f-847f-be44ab70f917.7`;
export const DOWN = { state: 'Down', message: 'no controller is leading' };

export function condition(reason, message = 'as stored', type = 'Ready') {
  return { type, status: 'False', reason, message, lastTransitionTime: '2026-01-01T00:00:00Z' };
}

/** What an administrator sees of a domain on stock CRDs whose status says Ready. `entries` overrides by node number. */
export function seen({ size = 2, slots = 18, numNodes = size, entries = {}, status = {}, ...rest } = {}) {
  const daemons = Array.from({ length: size }, (_, n) => ({
    nodeName: `node-${n}`,
    ipAddress: `10.0.${n >> 8}.${n & 255}`,
    cliqueID: rackID(Math.floor(n / slots)),
    index: n % slots,
    status: 'Ready',
    ...entries[n],
  }));
  const nodes = daemons.map((entry) => ({ ...entry, name: entry.nodeName, status: 'Ready' }));
  const annotations = {
    [PEER_SETTINGS_ANNOTATION]: JSON.stringify({ maxNodes: slots, dnsNameFormat: 'plain', overrides: '' }),
  };
  return {
    domain: parseDomain({
      metadata: { ...meta('train'), namespace: 'team' },
      spec: { numNodes, channel: { resourceClaimTemplate: { name: 'channel' } } },
      status: status && { status: 'Ready', nodes, ...status },
    }),
    daemonSets: [],
    residentDaemonSet: { metadata: meta('set') },
    cliques: [...Map.groupBy(daemons, ({ cliqueID }) => cliqueID)].map(([id, members]) =>
      parseClique({ metadata: { ...meta(id, { [CLIQUE_LABEL]: id }), annotations }, daemons: members }),
    ),
    pods: daemons.map(({ nodeName, ipAddress, cliqueID }, n) =>
      parseDaemonPod({
        metadata: meta(`pod-${n}`, { [CLIQUE_LABEL]: cliqueID, [RESIDENT_LABEL]: 'true' }),
        spec: { nodeName },
        status: { podIP: ipAddress, conditions: [{ type: 'Ready', status: 'True' }] },
      }),
    ),
    labelledNodes: daemons.map(({ nodeName }) => nodeName),
    template: { ...meta('channel'), finalizers: [FINALIZER] },
    events: [],
    controller: { state: 'Live', message: 'it leads' },
    ...rest,
  };
}

export function byTenant({ domain, template, events }) {
  return { ...statusOnly(domain), template, events, controller: { state: 'Unknown', message: NOT_ALLOWED } };
}

export const exited = (message = 'no GPU') => ({ status: 'NotReady', reason: 'IMEXExited', message });

const EXTRAS = {
  fleet: ['nodes', 'devices', 'deviceClasses', 'domains', 'claims', 'pods'],
  jobNodes: ['nodes', 'devices'],
  holders: ['domains', 'claims', 'pods'],
  allDomains: ['domains'],
  nodeDaemon: ['nodeDaemon'],
  rackSizes: ['rackSizes'],
  queues: ['queued'],
  daemonEvents: ['daemonEvents'],
};

/** Of `cluster`, the analyzers get only what they declare that they need. */
export function answerAbout(subject, { local, cluster = {}, ...daemons }, { minNodes = 0, withDomain = true } = {}) {
  const alone = objectsOfDomain(daemons, minNodes);
  const unseen = local ? unseenIn({ workload: local.pods, domains: local.domains }) : [];
  const objects = {
    ...alone,
    ...(subject && { subject }),
    ...(local && { local }),
    ...(!withDomain && { domains: [] }),
    unseen,
  };
  for (let round = 0; round < 3; round++) {
    const state = stateOf(objects);
    for (const part of ANALYZERS.flatMap(({ needs }) => EXTRAS[needs?.(state)] ?? []))
      objects.extras[part] = cluster[part];
  }
  return answer(stateOf(objects), ['kubectl']);
}

export const report = (objects, minNodes = 0) => answerAbout(undefined, objects, { minNodes });
export const listOf = (...all) => reportList(all.map((objects) => domainStateOf(objects)));
