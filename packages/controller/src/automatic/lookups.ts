/** Reads the objects that a labelled pod refers to. */
import { channelDomainOf } from '@compute-domains/api/claim';
import { isDnsSubdomain } from '@compute-domains/api/names';
import { describeRef, type ObjectRef, PODS, type Resource } from '@compute-domains/kube/client/resource';
import { withDeadline } from '@compute-domains/service/clock';
import { LRUCache } from 'lru-cache';
import * as v from 'valibot';
import type { Context } from '../context.ts';
import { type Gang, type GangFacts, gangOf } from './gang.ts';
import { controllerOf, type Owner, ownersSchema, type PodClaim } from './labelled-pod.ts';

/** What a claim asks for. It is `unknown` while the claim or its template does not exist. */
export type ClaimPurpose = 'channel' | 'gpu' | 'other' | 'unknown';

/** The kinds that stand between a pod and its job. The chart's role allows a `get` of exactly these. */
const INTERMEDIATE_OWNERS: readonly Resource[] = [
  PODS,
  { apiVersion: 'batch/v1', kind: 'Job', plural: 'jobs' },
  { apiVersion: 'apps/v1', kind: 'ReplicaSet', plural: 'replicasets' },
  { apiVersion: 'apps/v1', kind: 'StatefulSet', plural: 'statefulsets' },
];
/** A LeaderWorkerSet's workers have four. The limit also ends a chain that someone has made circular. */
const MOST_OWNERS = 5;
/** The pods of a job come in a burst, and share one read. It is soon forgotten, because objects can change owners. */
const REMEMBER_MS = 5000;
/** The API server gives the webhook 10 s. */
const READ_LIMIT_MS = 8000;
const GPU_DEVICE_CLASSES = ['gpu.nvidia.com', 'mig.nvidia.com'];

const ownedSchema = v.object({ metadata: v.object({ uid: v.string(), ownerReferences: ownersSchema }) });
const classSchema = v.object({ deviceClassName: v.optional(v.string()) });
const claimSpecSchema = v.object({
  devices: v.optional(
    v.object({
      config: v.optional(v.array(v.unknown()), []),
      requests: v.optional(
        v.array(
          v.object({
            ...classSchema.entries,
            exactly: v.optional(classSchema, {}),
            firstAvailable: v.optional(v.array(classSchema), []),
          }),
        ),
        [],
      ),
    }),
    {},
  ),
});
const claimSchema = v.object({ spec: claimSpecSchema });
const templateSchema = v.object({ spec: claimSchema });

export class Lookups {
  readonly #context: Context;
  readonly #claimApiVersion: string;
  readonly #owners: LRUCache<string, { readonly owner: Owner | undefined }, { ref: ObjectRef; uid: string }>;
  readonly #purposes: LRUCache<string, ClaimPurpose, { ref: ObjectRef }>;

  constructor(context: Context, claimApiVersion: string) {
    this.#context = context;
    this.#claimApiVersion = claimApiVersion;
    const { clock } = context;
    const options = { max: 5000, ttl: REMEMBER_MS, ttlResolution: 0, perf: clock, ignoreFetchAbort: true };
    this.#owners = new LRUCache({
      ...options,
      fetchMethod: async (_key, _stale, { context: { ref, uid } }) => {
        const raw = await read(context, ref);
        const metadata = raw === undefined ? undefined : v.parse(ownedSchema, raw).metadata;
        // Another UID means that the owner is gone, and a newer job has an object of the same name.
        return { owner: metadata?.uid === uid ? controllerOf(metadata.ownerReferences) : undefined };
      },
    });
    this.#purposes = new LRUCache({
      ...options,
      fetchMethod: async (_key, _stale, { context: { ref } }) => purposeOf(await read(context, ref), ref),
    });
  }

  async gang(namespace: string, facts: GangFacts): Promise<Gang> {
    const owners = facts.owner ? [facts.owner] : [];
    const mayHaveMore = facts.candidates.length > 0 && !facts.namedGang;
    for (let owner = facts.owner; mayHaveMore && owner && owners.length < MOST_OWNERS; ) {
      const { apiVersion, kind, name, uid }: Owner = owner;
      const resource = INTERMEDIATE_OWNERS.find((each) => each.apiVersion === apiVersion && each.kind === kind);
      if (!resource) break;
      const context = { ref: { resource, namespace, name }, uid };
      owner = (await this.#owners.fetch(`${describeRef(context.ref)} ${uid}`, { context }))?.owner;
      if (owner) owners.push(owner);
    }
    return gangOf(facts, owners);
  }

  async purpose(namespace: string, { resourceClaimName, resourceClaimTemplateName }: PodClaim): Promise<ClaimPurpose> {
    const name = resourceClaimName ?? resourceClaimTemplateName;
    // The API server refuses such a pod after admission, and says why.
    if (!name || !isDnsSubdomain(name)) return 'unknown';
    const kind = resourceClaimName ? 'ResourceClaim' : 'ResourceClaimTemplate';
    const ref = {
      resource: { apiVersion: this.#claimApiVersion, kind, plural: `${kind.toLowerCase()}s` },
      namespace,
      name,
    };
    const purpose = await this.#purposes.forceFetch(describeRef(ref), { context: { ref } });
    return purpose === 'unknown' && !resourceClaimName && this.#isTemplateOfDomain(namespace, name)
      ? 'channel'
      : purpose;
  }

  /** A domain and its job are often applied together, and the job's pods can then come before the domain's template. */
  #isTemplateOfDomain(namespace: string, name: string): boolean {
    const { cache } = this.#context;
    return cache.domains.domainUIDs().some((uid) => {
      const domain = cache.domain(uid);
      return domain?.metadata.namespace === namespace && domain.spec?.channel.resourceClaimTemplate.name === name;
    });
  }
}

function read({ client, clock }: Context, ref: ObjectRef): Promise<unknown> {
  return withDeadline(clock, READ_LIMIT_MS, (signal) =>
    client.get(ref, { signal, lane: `admission/${ref.namespace}` }),
  );
}

function purposeOf(raw: unknown, { resource }: ObjectRef): ClaimPurpose {
  if (raw === undefined) return 'unknown';
  const claim = resource.kind === 'ResourceClaim' ? v.parse(claimSchema, raw) : v.parse(templateSchema, raw).spec;
  const { config, requests } = claim.spec.devices;
  if (channelDomainOf(config) !== undefined) return 'channel';
  const classes = requests.flatMap((request) => [request, request.exactly, ...request.firstAvailable]);
  return classes.some(({ deviceClassName = '' }) => GPU_DEVICE_CLASSES.includes(deviceClassName)) ? 'gpu' : 'other';
}
