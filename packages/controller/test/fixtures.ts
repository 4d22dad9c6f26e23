import type { DomainDaemonSet } from '@compute-domains/api/daemon-set';
import type { ComputeDomain } from '@compute-domains/api/domain';
import type { Meta } from '@compute-domains/api/meta';
import { DOMAIN_LABEL, daemonSetName, FINALIZER, ORIGIN_ANNOTATION, TARGET_LABEL } from '@compute-domains/api/names';
import { DAEMON_SETS } from '@compute-domains/kube/client/resource';
import { type Environment, parseCommandLine } from '@compute-domains/service/flags';
import { DOMAIN_UID, frozen } from '../../api/test/fixtures.ts';
import { claimTemplates } from '../src/cache/resources.ts';
import type { DomainView, MetadataOnly } from '../src/cache/view.ts';
import { CONTROLLER_FLAGS, CONTROLLER_PROGRAM, type ControllerSettings, checkSettings } from '../src/flags.ts';

export const DELETED = { deletionTimestamp: '2030-01-01T00:00:00Z' };
export const HOST_MANAGED = { IMEX_MODE: 'hostManaged', FEATURE_GATES: 'HostManagedIMEXDaemon=true' };

export function settings(changes: Environment = {}): ControllerSettings {
  const env = { POD_NAME: 'controller', IMAGE_NAME: 'image', NAMESPACE: 'driver', ...changes };
  return checkSettings(parseCommandLine(CONTROLLER_PROGRAM, [], env)?.read(CONTROLLER_FLAGS) as ControllerSettings);
}

/** The setting that gives the daemons these terms of a required node affinity. */
export function affinity(nodeSelectorTerms: object[]): Environment {
  const nodeAffinity = { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } };
  return { CD_DAEMON_AFFINITY: JSON.stringify({ nodeAffinity }) };
}

export function domain(changes: Partial<Meta> = {}): ComputeDomain {
  const identity = { name: 'training', namespace: 'team', uid: DOMAIN_UID, resourceVersion: '5', generation: 1 };
  return frozen({
    metadata: { ...identity, finalizers: [FINALIZER], ...changes },
    spec: { numNodes: 0, channel: { resourceClaimTemplate: { name: 'channel' }, allocationMode: 'All' } },
  });
}

function child(changes: Partial<Meta>): Meta {
  const name = changes.name ?? daemonSetName(DOMAIN_UID);
  return {
    name,
    namespace: 'driver',
    uid: `uid-of-${name}`,
    resourceVersion: '3',
    finalizers: [FINALIZER],
    ...changes,
  };
}

/** The DaemonSet of an adopted domain. */
export function daemonSet(changes: Partial<Meta> = {}): DomainDaemonSet {
  const daemons = { runsDaemon: true, maxNodes: 18, usesCliques: true, hasPods: false, hasReadyPods: false };
  return frozen({ metadata: child(changes), claimTemplateName: daemonSetName(DOMAIN_UID), ...daemons });
}

export function template(target: 'Daemon' | 'Workload', changes: Partial<Meta> = {}): MetadataOnly {
  const annotations = { [ORIGIN_ANNOTATION]: `${DOMAIN_UID}/team/channel` };
  const place = target === 'Workload' ? { name: 'channel', namespace: 'team', annotations } : {};
  return frozen({
    metadata: child({ ...place, labels: { [DOMAIN_LABEL]: DOMAIN_UID, [TARGET_LABEL]: target }, ...changes }),
  });
}

interface ViewChanges extends Partial<DomainView> {
  readonly daemonSets?: readonly DomainDaemonSet[];
  readonly templates?: readonly MetadataOnly[];
}

/** A domain that is set up and has no nodes. */
export function view({
  daemonSets = [],
  templates = [template('Workload')],
  ...changes
}: ViewChanges = {}): DomainView {
  const children = [
    ...daemonSets.map((each) => ({ resource: DAEMON_SETS, ...each })),
    ...templates.map((each) => ({ resource: claimTemplates('resource.k8s.io/v1'), ...each })),
  ];
  return frozen({
    uid: DOMAIN_UID,
    domain: domain(),
    children,
    cliques: [],
    pods: [],
    nodes: [],
    hintedNodes: [],
    claims: [],
    unplacedPods: [],
    isAdopted: false,
    residentOn: (name) => changes.pods?.find((pod) => pod.resident && pod.nodeName === name && !pod.terminating),
    ...changes,
  });
}

/** A domain whose own DaemonSet runs its daemons. */
export function adopted(changes: ViewChanges = {}): ViewChanges {
  return {
    daemonSets: [daemonSet()],
    templates: [template('Daemon'), template('Workload')],
    isAdopted: true,
    ...changes,
  };
}
