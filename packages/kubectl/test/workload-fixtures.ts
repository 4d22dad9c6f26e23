/** Objects as the API server gives them, put through the plugin's own parsers. */
import { parseDomain } from '@compute-domains/api/domain';
import { CHANNEL_DEVICE_CLASS, DOMAIN_LABEL, DRIVER_NAME, RACK_LABEL } from '@compute-domains/api/names';
import { parseNode } from '@compute-domains/api/room';
import { parseClaim } from '../src/state/claim.ts';
import { namespacedResource, parsePodOwner } from '../src/state/owner.ts';
import { parsePod } from '../src/state/pod.ts';
import { byTenant, rackID, seen } from './fixtures.ts';

const CREATED = '2026-01-01T00:00:00Z';
export const meta = (name, more = {}) => ({
  name,
  namespace: 'team',
  uid: `uid-${name}`,
  resourceVersion: '1',
  creationTimestamp: CREATED,
  ...more,
});
export const ownedBy = (kind, name, uid = `uid-${name}`) => ({ ownerReferences: [{ kind, name, uid }] });

const podSpec = (template, more) => ({
  resourceClaims: [{ name: 'channel', resourceClaimTemplateName: template }],
  containers: [{ name: 'main', resources: { claims: [{ name: 'channel' }] } }],
  ...more,
});

/** Its claim has its name. `made: false` is a pod for which none has been made. */
export function pod(name, { template = 'channel', on, made = true, says, state, metadata, spec, status } = {}) {
  return parsePod({
    metadata: meta(name, metadata),
    spec: podSpec(template, { nodeName: on, ...spec }),
    status: {
      phase: state?.running ? 'Running' : 'Pending',
      conditions: says ? [{ type: 'PodScheduled', status: 'False', reason: 'Unschedulable', message: says }] : [],
      containerStatuses: on ? [{ name: 'main', state: state ?? { waiting: { reason: 'ContainerCreating' } } }] : [],
      resourceClaimStatuses: made ? [{ name: 'channel', resourceClaimName: name }] : [],
      ...status,
    },
  });
}

export const running = (name, on, more) => pod(name, { on, state: { running: {} }, ...more });

export function claim(
  name,
  {
    domain = 'uid-train',
    on,
    namespace = 'team',
    users = [name],
    device = 'channel-0',
    deviceClassName = CHANNEL_DEVICE_CLASS,
    metadata,
  } = {},
) {
  const parameters = { kind: 'ComputeDomainChannelConfig', domainID: domain };
  const matchFields = [{ key: 'metadata.name', operator: 'In', values: [on] }];
  return parseClaim({
    metadata: meta(name, { namespace, uid: `claim-${name}`, ...metadata }),
    spec: {
      devices: {
        requests: [{ exactly: { deviceClassName } }],
        config: domain ? [{ opaque: { driver: DRIVER_NAME, parameters } }] : [],
      },
    },
    status: on && {
      allocation: {
        devices: { results: [{ driver: device.startsWith('gpu') ? 'gpu.nvidia.com' : DRIVER_NAME, device }] },
        nodeSelector: { nodeSelectorTerms: [{ matchFields }] },
      },
      reservedFor: users.map((user) => ({ resource: 'pods', name: user, uid: `uid-${user}` })),
    },
  });
}

export function owner(kind, name, { template = 'channel', metadata, spec, status } = {}) {
  const raw = { metadata: meta(name, metadata), spec: { template: { spec: podSpec(template) }, ...spec }, status };
  return parsePodOwner(raw, namespacedResource(kind.toLowerCase()));
}

export function node(name, { domain, labels = { [RACK_LABEL]: rackID(0) }, spec, down, annotations, gpus = 4 } = {}) {
  return parseNode({
    metadata: meta(name, { labels: { ...labels, ...(domain && { [DOMAIN_LABEL]: domain }) }, annotations }),
    spec,
    status: {
      allocatable: gpus ? { 'nvidia.com/gpu': gpus } : {},
      conditions: [{ type: 'Ready', status: down ? 'Unknown' : 'True', message: down }],
    },
  });
}

export function domain(name, namespace = 'team') {
  const spec = { channel: { resourceClaimTemplate: { name: `${name}-channel` } } };
  return parseDomain({ metadata: meta(name, { namespace }), spec });
}

export function event(name, reason, message = '', { kind = 'Pod', uid = `uid-${name}`, afterMs = 0 } = {}) {
  const warning = /^Failed|Refused/.test(reason);
  return {
    object: { kind, name, uid },
    warning,
    reason,
    message,
    at: Date.parse(CREATED) + afterMs,
    resourceVersion: '7',
  };
}

/**
 * The domain team/train, whose template is `channel`, on `size` of the nodes node-0 and node-1. Unless `claims` is given,
 * each pod has the claim that it should. `hidden` names what the user may not read, and `tenant` hides the cluster.
 */
export function around({ pods = [], events = [], owners = [], size = 0, tenant, hidden = [], daemons, ...given } = {}) {
  const snapshot = seen({ size, numNodes: 0, ...daemons });
  const made = pods.filter(({ claims }) => claims[0]?.claimName);
  const { claims = made.map(({ name, nodeName }) => claim(name, { on: nodeName })), foreignClaims = [] } = given;
  const { nodes = [0, 1].map((n) => node(`node-${n}`, { domain: n < size ? 'uid-train' : undefined })) } = given;
  const { publishing = nodes.map(({ name }) => name), domains = [] } = given;
  const local = {
    namespace: 'team',
    domains: [snapshot.domain, ...domains.filter(({ metadata }) => metadata.namespace === 'team')],
    pods,
    owners,
    ownerKinds: new Set(given.ownerKinds ?? ['job', 'replicaset', 'statefulset']),
    claims,
    templates: [{ metadata: meta(given.templateName ?? 'channel'), domainUID: 'uid-train' }],
    events: Map.groupBy(events, ({ object }) => object.uid),
    ...Object.fromEntries(hidden.map((part) => [part, undefined])),
  };
  const cluster = {
    nodes: new Map(nodes.map((one) => [one.name, one])),
    devices: new Map(publishing.map((name) => [name, published(...(given.gpuDevices ?? []))])),
    deviceClasses: given.deviceClasses ?? [CHANNEL_DEVICE_CLASS, 'gpu.nvidia.com'].map((name) => ({ name })),
    domains: [snapshot.domain, ...domains],
    claims: [...claims, ...foreignClaims],
    pods: [...pods, ...(given.foreignPods ?? [])],
    ...given.cluster,
  };
  return { ...(tenant ? byTenant(snapshot) : snapshot), local, cluster: tenant ? {} : cluster };
}

export function published(...gpus) {
  const ofPlugin = ['channel-0', 'daemon-0'].map((device) => ({ driver: DRIVER_NAME, device, taints: [] }));
  return [...ofPlugin, ...gpus.map((device) => ({ driver: 'gpu.nvidia.com', device, taints: [] }))];
}
