import { domainOfDaemonSet } from '@compute-domains/api/children';
import { type DomainDaemonSet, parseDaemonSet } from '@compute-domains/api/daemon-set';
import { isTerminating } from '@compute-domains/api/meta';
import { DOMAIN_LABEL, daemonSetName, TEMPLATE_HASH_ANNOTATION } from '@compute-domains/api/names';
import { DAEMON_SETS, refTo } from '@compute-domains/kube/client/resource';
import { pointer } from '@compute-domains/kube/client/write';
import type { V1PodTemplateSpec } from '@kubernetes/client-node';
import { type Child, daemonSetsOf } from '../cache/view.ts';
import type { Step } from '../executor.ts';
import type { ChildKind, ChildSettings, ChildUpdates, DesiredChild } from './child-kind.ts';
import { daemonTemplateName } from './claim-templates.ts';
import { daemonSet, NEVER_ROLL, podTemplate, templateHash } from './manifests/daemon-set.ts';

/** A domain has one DaemonSet, unless the hosts run IMEX themselves. */
export function daemonSetKind({ settings }: ChildSettings): ChildKind {
  const { namespace } = settings;
  const isHostManaged = settings.imexMode === 'hostManaged';
  const templateFor = (uid: string, { claimTemplateName }: DomainDaemonSet): V1PodTemplateSpec =>
    podTemplate(uid, claimTemplateName ?? daemonSetName(uid), settings);
  // Building and hashing a template costs more than the rest of a small domain's pass, so it is done once a version.
  const verdicts = new WeakMap<DomainDaemonSet, boolean>();
  const isUpToDate = (uid: string, current: DomainDaemonSet): boolean => {
    const verdict =
      verdicts.get(current) ??
      current.metadata.annotations?.[TEMPLATE_HASH_ANNOTATION] === templateHash(templateFor(uid, current));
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
        if (isTerminating(current) || isUpToDate(view.uid, current)) continue;
        // The daemons of one clique must share their settings, and a labelled node is about to get a pod.
        if (current.hasPods || view.pods.length > 0 || view.nodes.length > 0) outdated.push(current);
        else steps.push(replaceTemplate(current, templateFor(view.uid, current)));
      }
      return { steps, outdated };
    },
  };
}

/** The strategy changes in the same write, so that even a pod that the caches have yet to show is not replaced. */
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
