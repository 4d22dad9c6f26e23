import type { DomainDaemonSet } from '@compute-domains/api/daemon-set';
import type { ComputeDomain } from '@compute-domains/api/domain';
import type { Meta } from '@compute-domains/api/meta';
import {
  DOMAIN_LABEL,
  daemonSetName,
  FINALIZER,
  ORIGIN_ANNOTATION,
  TARGET_LABEL,
  TEMPLATE_HASH_ANNOTATION,
} from '@compute-domains/api/names';
import { DAEMON_SETS } from '@compute-domains/kube/client/resource';
import { type Environment, parseCommandLine } from '@compute-domains/service/flags';
import { DOMAIN_UID, frozen } from '../../api/test/fixtures.ts';
import type { DomainView, MetadataOnly } from '../src/cache/view.ts';
import { podTemplate, templateHash } from '../src/children/manifests/daemon-set.ts';
import { claimTemplates } from '../src/children/template-manifests.ts';
import { CONTROLLER_FLAGS, CONTROLLER_PROGRAM, type ControllerSettings, checkSettings } from '../src/flags.ts';

export const DELETED = { deletionTimestamp: '2030-01-01T00:00:00Z' };
export const HOST_MANAGED = { IMEX_MODE: 'hostManaged', FEATURE_GATES: 'HostManagedIMEXDaemon=true' };

export function settings(changes: Environment = {}): ControllerSettings {
  const env = { POD_NAME: 'controller', IMAGE_NAME: 'image', NAMESPACE: 'driver', ...changes };
  return checkSettings(parseCommandLine(CONTROLLER_PROGRAM, [], env)?.read(CONTROLLER_FLAGS) as ControllerSettings);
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

export function daemonSet(changes: Partial<Meta> = {}): DomainDaemonSet {
  const claimTemplateName = daemonSetName(DOMAIN_UID);
  const annotations = {
    [TEMPLATE_HASH_ANNOTATION]: templateHash(podTemplate(DOMAIN_UID, claimTemplateName, settings())),
  };
  const metadata = child({ annotations, ...changes });
  return frozen({ metadata, runsDaemon: true, maxNodes: 18, usesCliques: true, claimTemplateName, hasPods: false });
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
  daemonSets = [daemonSet()],
  templates = [template('Daemon'), template('Workload')],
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
    ...changes,
  });
}
