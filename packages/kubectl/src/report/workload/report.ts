/** Groups the findings about a job's pods into causes. */
import { type Cause, type Evidence, type PodReport, type Unseen, WORKLOAD_REASONS } from '../documents.ts';
import { groupBy } from '../group.ts';
import { kubectlCommand } from '../next-steps.ts';
import type { Selected } from './family.ts';
import { effectOf, MEANINGS, type WorkloadFinding } from './findings.ts';
import { ownerFindings } from './owners.ts';
import { type AssessedPod, assessPods } from './pods.ts';
import type { Scene } from './scene.ts';
import type { Pod } from './surroundings.ts';

/** A finding about a pod, or about something else, which its message names. */
export interface Observation {
  readonly finding: WorkloadFinding | undefined;
  readonly pod?: Pod;
}

export interface WorkloadReport {
  readonly pods: readonly PodReport[];
  readonly causes: readonly Cause[];
  readonly unseen: readonly Unseen[];
}

export function reportWorkload({ pods, owners }: Selected, scene: Scene, kubectl: readonly string[]): WorkloadReport {
  const { local, cluster } = scene;
  const assessed = assessPods(pods, scene);
  const ofOwners = ownerFindings(owners, pods, scene).map((finding) => ({ finding }));
  const causes = workloadCauses([...ofOwners, ...assessed], kubectl);
  // What the user may not read is worth a mention only where it could have told more.
  const isHeld = causes.some(({ holdsPods }) => holdsPods);
  const parts: [Unseen, boolean][] = [
    ['workload', !local.pods],
    ['domains', !local.domains],
    ['claims', !local.claims && Boolean(local.pods?.some(({ claims }) => claims.length > 0))],
    ['events', isHeld && !local.events],
    ['devices', isHeld && scene.askedCluster && !cluster.devices],
    ['otherClaims', isHeld && scene.askedCluster && !cluster.claims],
  ];
  return { pods: assessed.map(reportPod), causes, unseen: parts.flatMap(([part, isUnseen]) => (isUnseen ? part : [])) };
}

/** Faults, then waits, then notes; each in the order of a pod's life. */
export function workloadCauses(observations: readonly Observation[], kubectl: readonly string[]): Cause[] {
  const found = observations.flatMap(({ finding, pod }) => (finding ? [{ ...finding, pod }] : []));
  const byReason = groupBy(found, ({ reason }) => reason);
  const ordered = (['fault', 'fatal', 'wait', 'note'] as const).flatMap((effect) =>
    WORKLOAD_REASONS.filter((reason) => effectOf(reason) === effect),
  );
  return ordered.flatMap((reason) => {
    const alike = byReason.get(reason) ?? [];
    const groups = [...groupBy(alike, ({ message }) => message)].sort(([, a], [, b]) => b.length - a.length);
    const example = groups[0]?.[1][0];
    if (!example) return [];
    const ofPods = groups.map(([message, members]): Evidence => {
      const pods = members.flatMap(({ pod }) => (pod ? [{ name: pod.name, nodeName: pod.nodeName ?? null }] : []));
      return { message, nodes: [...new Set(pods.flatMap(({ nodeName }) => nodeName ?? []))], pods };
    });
    // Pods of one template share their details, which may list thousands of nodes.
    const details = groupBy([...new Set(alike.flatMap((one) => one.details ?? []))], ({ message }) => message);
    const ofDetails = [...details].map(
      ([message, same]): Evidence => ({ message, nodes: [...new Set(same.flatMap(({ nodes }) => nodes))], pods: [] }),
    );
    const { pod, command = pod && ['describe', '-n', pod.namespace, `pod/${pod.name}`] } = example;
    const { nextStep = MEANINGS[reason][1] } = example;
    return {
      reason,
      blocking: false,
      holdsPods: effectOf(reason) === 'fault' || effectOf(reason) === 'wait',
      failsJob: effectOf(reason) === 'fatal',
      evidence: [...ofPods, ...ofDetails],
      nextStep: { text: nextStep, command: command ? kubectlCommand(kubectl, command) : null },
    };
  });
}

function reportPod({ pod, status, finding }: AssessedPod): PodReport {
  const { namespace, name, nodeName = null } = pod;
  return { namespace, name, nodeName, status, reason: finding?.reason ?? null, message: finding?.message ?? null };
}
