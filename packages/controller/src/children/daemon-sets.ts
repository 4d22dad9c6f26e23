import { domainOfDaemonSet, hasFinalizer } from '@compute-domains/api/children';
import { type DomainDaemonSet, parseDaemonSet } from '@compute-domains/api/daemon-set';
import { isTerminating } from '@compute-domains/api/meta';
import { DOMAIN_LABEL } from '@compute-domains/api/names';
import { DAEMON_SETS, PODS } from '@compute-domains/kube/client/resource';
import { type Child, type DomainView, daemonSetsOf, namesOf } from '../cache/view.ts';
import type { Step } from '../executor.ts';
import type { ChildKind } from './child-kind.ts';
import { releaseFinalizer, remove, removeUnchanged } from './steps.ts';

/** This controller makes no DaemonSet for a domain. One that it finds keeps its spec, and goes when it has no more use. */
export const ADOPTED_DAEMON_SETS: ChildKind = {
  resource: DAEMON_SETS,
  scope: 'driver',
  labelSelector: DOMAIN_LABEL,
  parse: (raw) => ({ resource: DAEMON_SETS, ...parseDaemonSet(raw) }),
  domainOf: (child: Child & DomainDaemonSet) => domainOfDaemonSet(child),
  desired: () => [],
  updates: planRetirement,
};

/**
 * Once the resident daemons no longer give way to a domain, its own pods could only wait for their devices. A pod that has
 * one all the same may be serving a job. The DaemonSet's version makes sure that its count of ready pods is the latest.
 *
 * The pods go a moment after their DaemonSet. On a node whose device is free, one of them could start meanwhile and have a job
 * released on it. So a resident daemon must have the device of each of the domain's nodes. One that runs and does not serve the
 * domain yet does not count, since it may be about to replace its pod.
 */
function planRetirement(view: DomainView): Step[] {
  if (view.isAdopted) return [];
  const idle = daemonSetsOf(view).filter((daemonSet) => !daemonSet.hasReadyPods && !isTerminating(daemonSet));
  if (idle.length === 0 || view.pods.some(({ resident, scheduled, finished }) => !resident && scheduled && !finished))
    return [];
  const isTaken = (nodeName: string): boolean => {
    const pod = view.residentOn(nodeName);
    return pod?.scheduled === true && (pod.domainUID === view.uid || !pod.ready);
  };
  if (!namesOf(view.nodes).every(isTaken)) return [];
  return idle.map((daemonSet) => retire(daemonSet, view));
}

/**
 * The finalizer goes first. If the controller stopped between the two steps, a deleted DaemonSet would otherwise keep its pods.
 * One of them could later get a device and a job, and would end with the finalizer.
 */
function retire(daemonSet: DomainDaemonSet, { pods }: DomainView): Step {
  // Without a daemon's container, only the finalizer shows whose DaemonSet it is.
  if (daemonSet.runsDaemon && hasFinalizer(daemonSet)) return releaseFinalizer(DAEMON_SETS, daemonSet);
  // The garbage collector can be far behind, and a waiting pod takes the device as soon as a resident daemon loses it.
  const waiting = pods.filter(({ daemonSetUID }) => daemonSetUID === daemonSet.metadata.uid);
  return { ...removeUnchanged(DAEMON_SETS, daemonSet), followUps: waiting.map((pod) => remove(PODS, pod)) };
}
