/** What matters of a controller that gives each domain a DaemonSet: NVIDIA's, or this project's first release. */
import { CLIQUES_GATE } from '@compute-domains/api/gates';
import { hintMetadata } from '@compute-domains/api/hint';
import {
  DAEMON_CONTAINER,
  DOMAIN_LABEL,
  daemonSetName,
  FINALIZER,
  ROLLBACK_GATE,
  TARGET_LABEL,
} from '@compute-domains/api/names';
import { DAEMON_SETS, NODES, type ObjectRef, refTo } from '@compute-domains/kube/client/resource';
import {
  CHILDREN,
  channelOf,
  DOMAIN,
  DOMAIN_UID,
  DRIVER_NAMESPACE,
  MAX_NODES,
  ownedIn,
  RESIDENTS,
  TEMPLATES,
} from './fixtures.ts';
import type { ModelStore } from './model-store.ts';

/** It makes the children that are missing. Its DaemonSet follows only the kubelet plugin's label. */
export function setUpAsEarlierController(server: ModelStore, domainUID: string): void {
  const labels = { [DOMAIN_LABEL]: domainUID };
  const name = daemonSetName(domainUID);
  const create = (target: ObjectRef, more: object, spec?: object): void => {
    const metadata = { name: target.name, labels: { ...labels, ...more }, finalizers: [FINALIZER] };
    server.write({ verb: 'create', target, body: { metadata, spec } });
  };
  const env = [
    { name: 'MAX_NODES_PER_IMEX_DOMAIN', value: String(MAX_NODES) },
    { name: 'FEATURE_GATES', value: `${CLIQUES_GATE}=true,` },
    { name: 'DNS_NAME_FORMAT', value: 'plain' },
  ];
  const spec = {
    nodeSelector: labels,
    containers: [{ name: DAEMON_CONTAINER, env }],
    resourceClaims: [{ resourceClaimTemplateName: name }],
  };
  create({ resource: TEMPLATES, namespace: DRIVER_NAMESPACE, name }, { [TARGET_LABEL]: 'Daemon' });
  create(
    { resource: DAEMON_SETS, namespace: DRIVER_NAMESPACE, name },
    {},
    { template: { metadata: { labels }, spec } },
  );
  create(
    { resource: TEMPLATES, namespace: DOMAIN.namespace, name: channelOf(domainUID) },
    { [TARGET_LABEL]: 'Workload' },
  );
}

/** The operator's steps before the earlier controller starts: no new resident daemon, and none on a node without a job. */
export function prepareRollback(server: ModelStore): void {
  const nodeSelectorTerms = [{ matchExpressions: [{ key: DOMAIN_LABEL, operator: 'Exists' }] }];
  const affinity = { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } };
  server.edit(RESIDENTS, { spec: { template: { spec: { affinity, schedulingGates: [{ name: ROLLBACK_GATE }] } } } });
  for (const node of server.list(NODES)) server.edit(refTo(NODES, node), { metadata: hintMetadata(undefined) });
}

/** It removes all that it knows of, and so leaves the hints. */
export function tearDownAsEarlierController(server: ModelStore): void {
  const removeForGood = (ref: ObjectRef): void => {
    server.remove(ref);
    const finalizers = server.get(ref)?.metadata.finalizers?.filter((finalizer) => finalizer !== FINALIZER);
    if (finalizers) server.edit(ref, { metadata: { finalizers } });
  };
  removeForGood(DOMAIN);
  for (const node of ownedIn(server, NODES, DOMAIN_UID)) {
    server.edit(refTo(NODES, node), { metadata: { labels: { [DOMAIN_LABEL]: null } } });
  }
  for (const kind of CHILDREN.keys())
    for (const child of ownedIn(server, kind, DOMAIN_UID)) removeForGood(refTo(kind, child));
}
