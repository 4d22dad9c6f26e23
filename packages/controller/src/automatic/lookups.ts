/** Reads the objects that a labelled pod refers to. */
import { createHash } from 'node:crypto';
import { channelDomainOf } from '@compute-domains/api/claim';
import { GPU_DEVICE_CLASSES, isDnsSubdomain } from '@compute-domains/api/names';
import { describeRef, type ObjectRef } from '@compute-domains/kube/client/resource';
import { withDeadline } from '@compute-domains/service/clock';
import { LRUCache } from 'lru-cache';
import * as v from 'valibot';
import type { Context } from '../context.ts';
import { type Gang, type GangFacts, gangOf } from './gang.ts';
import type { Owner, PodClaim } from './labelled-pod.ts';
import { MOST_OWNERS, parseOwner, refToIntermediate } from './owners.ts';

/** What a claim asks for. It is `unknown` while the claim or its template does not exist. */
export type ClaimPurpose = 'channel' | 'gpu' | 'other' | 'unknown';

/** The pods of a job come in a burst, and share one read. It is soon forgotten, because objects can change owners. */
const REMEMBER_MS = 5000;
/** The API server gives the webhook 10 s. */
const READ_LIMIT_MS = 8000;
/** Any pod can call the webhook and name any namespace. With a lane for each, it could crowd the reconcilers out. */
const LANES = 4;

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
      fetchMethod: async (_key, _stale, { context: { ref, uid } }) => ({
        owner: parseOwner(await read(context, ref), uid)?.controller,
      }),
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
      const ref = refToIntermediate(namespace, owner);
      if (!ref) break;
      const { uid }: Owner = owner;
      owner = (await this.#owners.fetch(`${describeRef(ref)} ${uid}`, { context: { ref, uid } }))?.owner;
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
  const lane = `admission/${
    createHash('sha256')
      .update(ref.namespace ?? '')
      .digest()
      .readUInt8() % LANES
  }`;
  return withDeadline(clock, READ_LIMIT_MS, (signal) => client.get(ref, { signal, lane }));
}

function purposeOf(raw: unknown, { resource }: ObjectRef): ClaimPurpose {
  if (raw === undefined) return 'unknown';
  const claim = resource.kind === 'ResourceClaim' ? v.parse(claimSchema, raw) : v.parse(templateSchema, raw).spec;
  const { config, requests } = claim.spec.devices;
  if (channelDomainOf(config) !== undefined) return 'channel';
  const classes = requests.flatMap((request) => [request, request.exactly, ...request.firstAvailable]);
  return classes.some(({ deviceClassName = '' }) => GPU_DEVICE_CLASSES.includes(deviceClassName)) ? 'gpu' : 'other';
}
