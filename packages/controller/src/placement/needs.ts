/** What a gang's pods ask of a node through other objects: the pods that their affinities select, and their volumes. */
import { isTerminating, metaSchema } from '@compute-domains/api/meta';
import { AUTOMATIC_LABEL } from '@compute-domains/api/names';
import type { Requirement } from '@compute-domains/api/placement';
import type { CallOptions } from '@compute-domains/kube/client/client';
import { PODS } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import type { Context } from '../context.ts';
import type { GangPod } from './blocks.ts';
import type { Member } from './pod.ts';
import { type PodTerm, requirementOf } from './pod-terms.ts';
import { NOT_ENDED } from './usage-watch.ts';
import { type Reach, readReach } from './volumes.ts';

interface TermReading {
  readonly requirement: Requirement;
  /** The UIDs of the gang's pods that meet an affinity once they have a node, when no pod meets it yet. */
  readonly awaited: ReadonlySet<string> | undefined;
}

export interface Surroundings {
  /** By the ID of a shape that has affinities to other pods. */
  readonly terms: ReadonlyMap<string, readonly TermReading[]>;
  /** By a claim's name. */
  readonly volumes: ReadonlyMap<string, Reach>;
}

const selectedSchema = v.object({ metadata: metaSchema, spec: v.object({ nodeName: v.optional(v.string()) }) });

/** For the pods that have no node. A claim keeps its volume, so one that was bound at the earlier reading is not read again. */
export async function readSurroundings(
  context: Context,
  pods: readonly Member[],
  earlier: Surroundings | undefined,
  call: CallOptions,
): Promise<Surroundings> {
  const [terms, volumes] = [new Map<string, TermReading[]>(), new Map<string, Reach>()];
  const reads: Promise<unknown>[] = [];
  const claims = new Set<string>();
  for (const pod of pods.filter(({ nodeName }) => !nodeName)) {
    const { metadata, member, shape } = pod;
    for (const name of member.volumeClaims.filter((each) => !claims.has(each))) {
      claims.add(name);
      const known = earlier?.volumes.get(name);
      if (known?.isFinal) volumes.set(name, known);
      else
        reads.push(readReach(context.client, metadata.namespace, name, call).then((read) => volumes.set(name, read)));
    }
    if (shape.podTerms.length === 0 || terms.has(shape.id)) continue;
    terms.set(shape.id, []);
    const read = Promise.all(shape.podTerms.map((term) => readTerm(context, term, pod, call)));
    reads.push(read.then((readings) => terms.set(shape.id, readings)));
  }
  await Promise.all(reads);
  return { terms, volumes };
}

async function readTerm(
  { client, cache }: Context,
  term: PodTerm,
  { member }: Member,
  call: CallOptions,
): Promise<TermReading> {
  const { namespaces, labelSelector } = term;
  const namespace = namespaces?.length === 1 ? namespaces[0] : undefined;
  const { items } = await client.list(
    { resource: PODS, namespace, labelSelector, fieldSelector: NOT_ENDED },
    (raw) => {
      const pod = v.parse(selectedSchema, raw);
      if (isTerminating(pod) || namespaces?.includes(pod.metadata.namespace ?? '') === false) return undefined;
      const isOfGang = pod.metadata.labels?.[AUTOMATIC_LABEL] === member.domainName;
      return { uid: pod.metadata.uid, isOfGang, nodeLabels: cache.allNodes.get(pod.spec.nodeName ?? '')?.labels };
    },
    call,
  );
  const requirement = requirementOf(term, items);
  return { requirement, awaited: requirement.operator === 'Exists' ? new Set(items.map(({ uid }) => uid)) : undefined };
}

/** Undefined for a pod that refers to something which has not been read yet. */
export function needOf(
  { metadata, member, shape }: Member,
  { terms, volumes }: Surroundings,
): Pick<GangPod, 'need' | 'awaitsMate'> | undefined {
  const readings = shape.podTerms.length === 0 ? [] : terms.get(shape.id);
  if (!readings || !member.volumeClaims.every((name) => volumes.has(name))) return undefined;
  const nearOthers = readings.map(({ requirement }) => requirement);
  const common =
    readings.length > 0 ? { ...shape, nearOthers, id: `${shape.id} ${JSON.stringify(nearOthers)}` } : shape;
  const reach = member.volumeClaims.map((name) => volumes.get(name)?.terms ?? []).filter(({ length }) => length > 0);
  return {
    need:
      reach.length > 0 ? { ...common, common, volumes: reach, id: `${common.id} ${JSON.stringify(reach)}` } : common,
    awaitsMate: readings.some(({ awaited }) => awaited?.has(metadata.uid) === false),
  };
}
