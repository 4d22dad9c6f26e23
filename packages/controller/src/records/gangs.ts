/** Finds the job that a claim's pod belongs to. */
import type { ChannelClaim, PodReference } from '@compute-domains/api/claim';
import type { ComputeDomain } from '@compute-domains/api/domain';
import { GANG_KINDS } from '@compute-domains/api/gangs';
import type { JobReference } from '@compute-domains/api/job-record';
import { isDnsSubdomain } from '@compute-domains/api/names';
import { hasCode } from '@compute-domains/kube/client/api-error';
import type { CallOptions, Client } from '@compute-domains/kube/client/client';
import { fieldEquals, JOBS, PODS } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import { gangFactsOf, gangOf, mayBelongToMore } from '../automatic/gang.ts';
import { controllerOf, type Owner, ownersSchema, podMetaSchema } from '../automatic/labelled-pod.ts';
import { MOST_OWNERS, refToIntermediate } from '../automatic/owners.ts';

export interface RecordedGang {
  /** Made from the job's UID, as the name of an automatic domain is. */
  readonly name: string;
  /** The job, and then the owner above it, such as a CronJob. Bare pods have none. */
  readonly owners: readonly JobReference[];
  /** When a Job was created. A queue keeps it suspended, so its pods can be hours younger. */
  readonly submittedAt?: string | undefined;
}

/** A pod shares each of these with its siblings. */
const SIBLING_LABELS = [
  ...GANG_KINDS.map(({ podLabel }) => podLabel),
  'batch.kubernetes.io/controller-uid',
  'controller-revision-hash',
];

const podSchema = v.object({ metadata: v.object({ ...podMetaSchema.entries, uid: v.string() }) });
type Pod = v.InferOutput<typeof podSchema>['metadata'];
const ownerSchema = v.object({
  metadata: v.object({ uid: v.string(), creationTimestamp: v.optional(v.string()), ownerReferences: ownersSchema }),
});
type OwnerMeta = v.InferOutput<typeof ownerSchema>['metadata'];

/** The pod that waits for a claim or uses it. Undefined for a claim that is made by hand, and that no pod uses. */
export function podOf({ pods, ownerPod }: ChannelClaim): PodReference | undefined {
  return pods[0] ?? ownerPod;
}

/** The reads for one domain. It remembers the owners that it has read, so it is made anew for each batch of pods. */
export class GangReader {
  readonly #client: Client;
  readonly #domain: ComputeDomain['metadata'];
  readonly #call: CallOptions;
  readonly #owners = new Map<string, OwnerMeta | undefined>();

  constructor(client: Client, domain: ComputeDomain['metadata'], call: CallOptions) {
    this.#client = client;
    this.#domain = domain;
    this.#call = call;
  }

  /** An automatic domain has one gang, and is named after it. */
  ofAutomaticDomain(): Promise<RecordedGang> {
    return this.#describe(this.#domain.name, this.#domain.ownerReferences?.[0]);
  }

  /**
   * The gangs of the pods, and of any of their siblings, by the pod's UID. A job costs two requests for pods however large it is.
   * A pod that has gone already has none.
   */
  async ofPods(pods: readonly PodReference[]): Promise<Map<string, RecordedGang | undefined>> {
    const gangs = new Map<string, RecordedGang | undefined>();
    for (const [position, { name, uid }] of pods.entries()) {
      if (gangs.has(uid)) continue;
      const [pod] = await this.#listPods({ fieldSelector: fieldEquals('metadata.name', name) });
      const label = SIBLING_LABELS.find((key) => pod?.labels[key]);
      const hasMore = label !== undefined && position < pods.length - 1;
      const siblings = hasMore ? await this.#listPods({ labelSelector: `${label}=${pod?.labels[label]}` }) : [];
      gangs.set(uid, undefined);
      for (const each of [...(pod ? [pod] : []), ...siblings]) gangs.set(each.uid, await this.#gangOf(each));
    }
    return gangs;
  }

  async #listPods(selectors: { fieldSelector?: string; labelSelector?: string }): Promise<Pod[]> {
    const selection = { resource: PODS, namespace: this.#domain.namespace, metadataOnly: true, ...selectors };
    return (await this.#client.list(selection, (raw) => v.parse(podSchema, raw).metadata, this.#call)).items;
  }

  async #gangOf(pod: Pod): Promise<RecordedGang> {
    const facts = { ...gangFactsOf(pod), group: this.#domain.name };
    const owners = facts.owner ? [facts.owner] : [];
    for (let owner = facts.owner; owner && mayBelongToMore(facts, owner) && owners.length < MOST_OWNERS; ) {
      owner = controllerOf((await this.#read(owner))?.ownerReferences ?? []);
      if (owner) owners.push(owner);
    }
    const { domainName, owner } = gangOf(facts, owners);
    return this.#describe(domainName, owner);
  }

  async #describe(name: string, owner: Owner | undefined): Promise<RecordedGang> {
    const job = owner?.kind === JOBS.kind ? await this.#read(owner) : undefined;
    const owners = [owner, controllerOf(job?.ownerReferences ?? [])].flatMap((each) =>
      each ? { kind: each.kind.slice(0, 63), name: each.name.slice(0, 253), uid: each.uid.slice(0, 63) } : [],
    );
    return { name, owners, submittedAt: job?.creationTimestamp };
  }

  /** A record that names only the nearest owner is better than none, so an owner that may not be read ends the chain. */
  async #read(owner: Owner): Promise<OwnerMeta | undefined> {
    const ref = refToIntermediate(this.#domain.namespace ?? '', owner);
    // The API server does not check the name in an owner reference.
    if (ref && isDnsSubdomain(owner.name) && !this.#owners.has(owner.uid)) {
      const raw = await this.#client.get(ref, this.#call).catch((error: unknown) => {
        if (!hasCode(error, 403)) throw error;
      });
      const metadata = raw === undefined ? undefined : v.parse(ownerSchema, raw).metadata;
      this.#owners.set(owner.uid, metadata?.uid === owner.uid ? metadata : undefined);
    }
    return this.#owners.get(owner.uid);
  }
}
