/** To add a cause, export an `Analyzer` from a new file of this folder, name that file in index.ts, and run `make docs`. */

import { isDnsSubdomain } from '@compute-domains/api/names';
import type { Effect, NodeReport } from '../documents.ts';
import type { DomainState } from '../state/domain.ts';
import type { Detail } from '../state/holders.ts';
import type { JobPod, Stage } from '../state/job-pod.ts';
import type { PodOwner } from '../state/owner.ts';
import { type Refusal, refusalsIn } from '../state/refusals.ts';
import type { Need, State } from '../state/state.ts';

export interface Analyzer<Reason extends string = string> {
  /**
   * Its place among the others. A pod gets the first finding about it, and of two causes with one effect the earlier is
   * ranked higher. The hundreds are the steps of a job's life: 100 its owner, 200 its claims, 300 the scheduler, 400 the
   * kubelet, 500 its containers, 600 its domain, 700 the domain's nodes, 800 their links, and 900 advice.
   */
  readonly order: number;
  /** The manual's table of causes is made from these. A reason that another analyzer explains may be left out. */
  readonly reasons?: Readonly<Partial<Record<Reason, Meaning>>>;
  /** What must be read for `run`, given what has been read so far. */
  readonly needs?: (state: State) => Need | false;
  readonly run: (state: State) => readonly Finding<Reason>[];
}

export type Meaning = readonly [effect: Effect, meaning: string, nextStep: string];

export interface Finding<Reason extends string = string> {
  readonly reason: Reason;
  /** It leaves out the names of `pod` and `nodes`, so that alike findings share one line. */
  readonly message: string;
  readonly pod?: JobPod;
  readonly owner?: PodOwner;
  /** Set when it is about a domain's daemons, and not about its job. */
  readonly domain?: DomainState | undefined;
  readonly nodes?: readonly string[];
  readonly details?: readonly Detail[];
  /** Waiting longer is useless. */
  readonly final?: boolean;
  /** These take the place of the reason's usual ones, where more is known. */
  readonly effect?: Effect | undefined;
  readonly nextStep?: string | undefined;
  /** The arguments to kubectl for the next step. By default it describes the pod or the owner. */
  readonly command?: readonly string[] | undefined;
  /** Only a new pod can mend it, so the command deletes the pods that have this reason. */
  readonly needsNewPod?: boolean;
}

type Judge<T, Reason extends string> = (item: T, state: State) => Finding<Reason> | false | undefined;

export function eachPod<R extends string>(stages: readonly Stage[], judge: Judge<JobPod, R>): Analyzer<R>['run'] {
  return (state) =>
    state.pods.flatMap((pod) => {
      const finding = stages.includes(pod.stage) && judge(pod, state);
      return finding ? { ...finding, pod } : [];
    });
}

/** Judges once for all the pods that the scheduler has refused alike, which may be thousands. */
export function eachRefusal<R extends string>(judge: Judge<Refusal, R>): Analyzer<R>['run'] {
  return (state) =>
    refusalsIn(state).flatMap((refusal) => {
      const finding = judge(refusal, state);
      return finding ? refusal.pods.map((pod) => ({ ...finding, pod })) : [];
    });
}

export function eachDomain<R extends string>(
  judge: (domain: DomainState, state: State) => readonly Finding<R>[],
): Analyzer<R>['run'] {
  return (state) => state.domains.flatMap((domain) => judge(domain, state).map((finding) => ({ ...finding, domain })));
}

export const UNPREPARED: readonly Stage[] = ['unplaced', 'placed'];

/** Where a pod could go is a question about the whole fleet. */
export function fleetIfRefused({ pods }: State): Need | false {
  return pods.some(({ stage, unschedulable }) => stage === 'unplaced' && unschedulable !== undefined) && 'fleet';
}

export const DOCTOR = ['computedomain', 'doctor'];
export const RACKS = ['computedomain', 'racks'];

/** The kubelet plugin is among them, in whichever namespace it was installed. */
export function podsOnNode(nodeName: string): string[] {
  return ['get', 'pods', '-A', `--field-selector=spec.nodeName=${nodeName}`];
}

export function onDaemonPod(verb: string, node: NodeReport | undefined, ...flags: string[]): string[] | undefined {
  return node?.pod ? [verb, '-n', node.pod.namespace, `pod/${node.pod.name}`, ...flags] : undefined;
}

/** An entry's node name is free text, and must not turn into a flag. */
export function describeNode(name: string): string[] | undefined {
  return isDnsSubdomain(name) ? ['describe', `node/${name}`] : undefined;
}
