/** Reads the objects that a labelled pod refers to. */
import { claimSpecSchema, deviceRequestsOf, requestedDomainOf } from '@compute-domains/api/claim';
import { type DeviceClass, isGpuClass, parseDeviceClass } from '@compute-domains/api/gpus';
import { isDnsSubdomain } from '@compute-domains/api/names';
import { describeRef, type ObjectRef } from '@compute-domains/kube/client/resource';
import { withDeadline } from '@compute-domains/service/clock';
import { LRUCache } from 'lru-cache';
import * as v from 'valibot';
import type { Context } from '../context.ts';
import { type FairReader, READ_LIMIT_MS } from './fair-reader.ts';
import { type Gang, type GangFacts, gangOf, mayBelongToMore } from './gang.ts';
import type { Owner, PodClaim } from './labelled-pod.ts';
import { MOST_OWNERS, parseOwner, refToIntermediate } from './owners.ts';

/** What a claim asks for. It is `unknown` while the claim or its template does not exist. */
export type ClaimPurpose = 'channel' | 'gpu' | 'other' | 'unknown';

/** The pods of a job come in a burst, and share one read. It is soon forgotten, because objects can change owners. */
const REMEMBER_MS = 5000;

const claimSchema = v.object({ spec: claimSpecSchema });
const templateSchema = v.object({ spec: claimSchema });

export class Lookups {
  readonly #context: Context;
  readonly #claimApiVersion: string;
  readonly #owners: LRUCache<string, { readonly owner: Owner | undefined }, { ref: ObjectRef; uid: string }>;
  readonly #purposes: LRUCache<string, ClaimPurpose, { ref: ObjectRef }>;
  readonly #classes: LRUCache<'all', DeviceClass[]>;

  constructor(context: Context, reader: FairReader, claimApiVersion: string) {
    this.#context = context;
    this.#claimApiVersion = claimApiVersion;
    const { clock } = context;
    const options = { max: 5000, ttl: REMEMBER_MS, ttlResolution: 0, perf: clock, ignoreFetchAbort: true };
    this.#owners = new LRUCache({
      ...options,
      fetchMethod: async (_key, _stale, { context: { ref, uid } }) => ({
        owner: parseOwner(await reader.get(ref), uid)?.controller,
      }),
    });
    this.#purposes = new LRUCache({
      ...options,
      fetchMethod: async (_key, _stale, { context: { ref } }) => this.#purposeOf(await reader.get(ref), ref),
    });
    const resource = { apiVersion: claimApiVersion, kind: 'DeviceClass', plural: 'deviceclasses' };
    this.#classes = new LRUCache({
      ...options,
      fetchMethod: () =>
        withDeadline(
          clock,
          READ_LIMIT_MS,
          async (signal) =>
            (await context.client.list({ resource }, parseDeviceClass, { signal, lane: 'admission/classes' })).items,
        ),
    });
  }

  /** An administrator's own class may select GPUs, and serve them as an extended resource of any name. */
  deviceClasses(): Promise<DeviceClass[]> {
    return this.#classes.forceFetch('all');
  }

  async gang(namespace: string, facts: GangFacts): Promise<Gang> {
    const owners = facts.owner ? [facts.owner] : [];
    for (let owner = facts.owner; owner && mayBelongToMore(facts, owner) && owners.length < MOST_OWNERS; ) {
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
    if (!cache.domains.informerIn().isWatching) throw new Error('the watch of the ComputeDomains is broken');
    return cache.domains.domainUIDs().some((uid) => {
      const domain = cache.domain(uid);
      return domain?.metadata.namespace === namespace && domain.spec?.channel.resourceClaimTemplate.name === name;
    });
  }

  async #purposeOf(raw: unknown, { resource }: ObjectRef): Promise<ClaimPurpose> {
    if (raw === undefined) return 'unknown';
    const claim = resource.kind === 'ResourceClaim' ? v.parse(claimSchema, raw) : v.parse(templateSchema, raw).spec;
    if (requestedDomainOf(claim.spec) !== undefined) return 'channel';
    const names = deviceRequestsOf(claim.spec).map(({ deviceClass }) => deviceClass);
    const classes = names.every((name) => isGpuClass(name)) ? [] : await this.deviceClasses();
    return names.some((name) => isGpuClass(name, classes)) ? 'gpu' : 'other';
  }
}
