import { domainOfDaemonSet } from '@compute-domains/api/children';
import { claimedNodesOf } from '@compute-domains/api/claim';
import { type DomainDaemonSet, type PeerSettings, parseDaemonSet } from '@compute-domains/api/daemon-set';
import { isTerminating } from '@compute-domains/api/meta';
import { DOMAIN_LABEL, daemonSetName, TEMPLATE_HASH_ANNOTATION } from '@compute-domains/api/names';
import { DAEMON_SETS, refTo } from '@compute-domains/kube/client/resource';
import { pointer } from '@compute-domains/kube/client/write';
import type { V1PodTemplateSpec } from '@kubernetes/client-node';
import { type Child, type DomainView, daemonSetsOf } from '../cache/view.ts';
import type { Step } from '../executor.ts';
import type { ChildKind, ChildSettings, ChildUpdates, DesiredChild } from './child-kind.ts';
import { daemonTemplateName } from './claim-templates.ts';
import { daemonSet, NEVER_ROLL, podTemplate, templateHash } from './manifests/daemon-set.ts';

/** How a DaemonSet's template compares with the one that this controller would write. */
type Freshness = 'current' | 'oldPeerSettings' | 'old';

/** A domain has one DaemonSet, unless the hosts run IMEX themselves. */
export function daemonSetKind({ settings }: ChildSettings): ChildKind {
  const { namespace } = settings;
  const isHostManaged = settings.imexMode === 'hostManaged';
  const templateFor = (uid: string, current: DomainDaemonSet, peerSettings?: PeerSettings): V1PodTemplateSpec =>
    podTemplate(uid, current.claimTemplateName ?? daemonSetName(uid), settings, peerSettings);
  const compare = (uid: string, current: DomainDaemonSet): Freshness => {
    const matches = (peerSettings?: PeerSettings): boolean =>
      current.metadata.annotations?.[TEMPLATE_HASH_ANNOTATION] ===
      templateHash(templateFor(uid, current, peerSettings));
    if (matches()) return 'current';
    return current.peerSettings && matches(current.peerSettings) ? 'oldPeerSettings' : 'old';
  };
  // Building and hashing a template costs more than the rest of a small domain's pass, so it is done once a version.
  const verdicts = new WeakMap<DomainDaemonSet, Freshness>();
  const freshnessOf = (uid: string, current: DomainDaemonSet): Freshness => {
    const verdict = verdicts.get(current) ?? compare(uid, current);
    verdicts.set(current, verdict);
    return verdict;
  };
  return {
    resource: DAEMON_SETS,
    scope: 'driver',
    labelSelector: DOMAIN_LABEL,
    parse: (raw) => ({ resource: DAEMON_SETS, ...parseDaemonSet(raw) }),
    domainOf: (child: Child & DomainDaemonSet) => domainOfDaemonSet(child),
    nameTakenReason: 'ChildRefused',
    desired(view): DesiredChild[] {
      if (isHostManaged) return [];
      const manifest = (): object =>
        daemonSet(view.uid, podTemplate(view.uid, daemonTemplateName(view, namespace), settings));
      return [
        {
          ref: { resource: DAEMON_SETS, namespace, name: daemonSetName(view.uid) },
          existing: daemonSetsOf(view),
          manifest,
        },
      ];
    },
    updates(view): ChildUpdates {
      const [steps, outdated]: [Step[], DomainDaemonSet[]] = [[], []];
      for (const current of isHostManaged ? [] : daemonSetsOf(view)) {
        if (isTerminating(current)) continue;
        const freshness = freshnessOf(view.uid, current);
        if (freshness === 'current') {
          if (current.hasOutdatedPods) outdated.push(current);
        } else if (!current.hasPods && isEmpty(view)) {
          steps.push(replaceTemplate(current, templateFor(view.uid, current)));
        } else {
          outdated.push(current);
          // Nodes that join later get the current image and settings, except those that they must share with their peers.
          if (freshness === 'old' && current.peerSettings) {
            steps.push(replaceTemplate(current, templateFor(view.uid, current, current.peerSettings)));
          }
        }
      }
      return { steps, outdated };
    },
  };
}

/** A node with the label, the hint or a claim is about to get a pod, which may still be made from the old template. */
function isEmpty({ pods, nodes, hintedNodes, claims }: DomainView): boolean {
  return pods.length + nodes.length + hintedNodes.length + claimedNodesOf(claims).length === 0;
}

/**
 * This replaces no pod. The strategy changes in the same write, and the new template runs on every node that has the domain's
 * label, as all earlier ones did.
 */
function replaceTemplate(current: DomainDaemonSet, template: V1PodTemplateSpec): Step {
  const subject = refTo(DAEMON_SETS, current);
  const annotations = { ...current.metadata.annotations, [TEMPLATE_HASH_ANNOTATION]: templateHash(template) };
  const body = [
    { op: 'test', path: pointer('metadata', 'resourceVersion'), value: current.metadata.resourceVersion },
    { op: 'add', path: pointer('metadata', 'annotations'), value: annotations },
    { op: 'add', path: pointer('spec', 'updateStrategy'), value: NEVER_ROLL },
    { op: 'add', path: pointer('spec', 'template'), value: template },
  ] as const;
  return { action: 'update', isNotable: true, subject, write: { verb: 'patch', target: subject, body } };
}
