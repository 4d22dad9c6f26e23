/** Kubernetes' DaemonSet controller, for DaemonSets that replace no pod by themselves. */
import { DOMAIN_LABEL, RESIDENT_LABEL, TEMPLATE_HASH_ANNOTATION } from '@compute-domains/api/names';
import { DAEMON_SETS, refTo } from '@compute-domains/kube/client/resource';
import { type DaemonPod, referenceTo } from './daemon-pod.ts';
import type { Environment } from './environment.ts';
import { adoptedDomainsIn } from './fixtures.ts';
import type { Stored } from './model-store.ts';
import { isSameJson } from './patches.ts';
import { fitsNode } from './placement.ts';

/** A node as this controller sees it. */
export interface Site {
  readonly name: string;
  readonly labels: Readonly<Record<string, string>>;
  /** The one that has the node's device comes first. */
  readonly pods: readonly DaemonPod[];
  readonly isRetired: boolean;
  createPod(daemonSet: Stored): void;
}

function ownerOf({ stored }: DaemonPod): string | undefined {
  return stored?.metadata.ownerReferences?.find(({ kind }) => kind === 'DaemonSet')?.uid;
}

/** The kubelet plugin's label must decide alone, since a controller that could remove a hint may be down. */
function isWanted(environment: Environment, { metadata, spec }: Stored, site: Site): boolean {
  const fits = fitsNode(spec?.template?.spec ?? {}, site.labels, environment.sabotage === 'yielding-affinity');
  const label = site.labels[DOMAIN_LABEL];
  const isResident = metadata.labels?.[RESIDENT_LABEL] !== undefined;
  if (isResident && label !== undefined && fits === adoptedDomainsIn(environment.server).includes(label)) {
    environment.fail(`the DaemonSet ${fits ? 'runs on' : 'avoids'} ${site.name}, which is labelled for ${label}`);
  }
  return fits && !site.isRetired;
}

/** The chart's admission policy on evictions. */
function isEvictionRefused({ sabotage }: Environment, { stored, domainUID, fixedDomainUID }: DaemonPod): boolean {
  if (sabotage === 'eviction-policy' || fixedDomainUID !== undefined || domainUID === undefined) return false;
  const { state, ready } = stored?.status?.containerStatuses?.[0] ?? {};
  const isSilent = ready && stored?.status?.conditions?.[0]?.status !== 'True';
  return !(state?.terminated || state?.waiting || isSilent);
}

/** Makes at most one change on a node, and returns whether it did. */
export function syncNode(environment: Environment, site: Site): boolean {
  const { server } = environment;
  for (const daemonSet of server.list(DAEMON_SETS)) {
    const { uid, labels, deletionTimestamp } = daemonSet.metadata;
    if (deletionTimestamp) continue;
    const orphan = site.pods.find(
      (pod) => !pod.isEnding && !ownerOf(pod) && pod.fixedDomainUID === labels?.[DOMAIN_LABEL],
    );
    if (orphan) {
      const ownerReferences = [...(orphan.stored?.metadata.ownerReferences ?? []), referenceTo(daemonSet)];
      server.edit(orphan.ref, { metadata: { ownerReferences } });
      environment.reach('daemon outlived its DaemonSet');
      return true;
    }
    const own = site.pods.filter((pod) => ownerOf(pod) === uid);
    const wanted = isWanted(environment, daemonSet, site) ? 1 : 0;
    const spare = own.filter(({ isEnding }) => !isEnding)[wanted];
    if (spare && isEvictionRefused(environment, spare)) continue;
    if (spare) server.remove(spare.ref);
    else if (own.length < wanted) site.createPod(daemonSet);
    else continue;
    return true;
  }
  return false;
}

export function syncStatus(environment: Environment, sites: readonly Site[]): void {
  for (const daemonSet of environment.server.list(DAEMON_SETS)) {
    const pods = sites.flatMap((site) => site.pods.find((pod) => ownerOf(pod) === daemonSet.metadata.uid) ?? []);
    const desired = sites.filter((site) => isWanted(environment, daemonSet, site)).length;
    const ready = pods.filter(({ stored }) => stored?.status?.conditions?.[0]?.status === 'True').length;
    const hash = daemonSet.spec?.template?.metadata?.annotations?.[TEMPLATE_HASH_ANNOTATION];
    const status = {
      observedGeneration: daemonSet.metadata.generation,
      desiredNumberScheduled: desired,
      currentNumberScheduled: pods.length,
      updatedNumberScheduled: pods.filter(
        ({ stored }) => stored?.metadata.annotations?.[TEMPLATE_HASH_ANNOTATION] === hash,
      ).length,
      numberReady: ready,
      numberUnavailable: Math.max(0, desired - ready),
    };
    if (!isSameJson(status, daemonSet.status)) environment.server.edit(refTo(DAEMON_SETS, daemonSet), { status });
  }
}
