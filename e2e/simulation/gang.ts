import { AUTOMATIC_CLAIM, AUTOMATIC_LABEL, DOMAIN_LABEL, DOMAINS, GROUP_LABEL } from '@compute-domains/api/names';
import { LONGEST_HOLD_MS, mustHoldBack } from '@compute-domains/controller/automatic/closing';
import { gangFactsOf, gangOf } from '@compute-domains/controller/automatic/gang';
import { projectDomain } from '@compute-domains/controller/cache/projections';
import { NODES, type ObjectRef, PODS, type Resource } from '@compute-domains/kube/client/resource';
import { allocationOn, claimSpecFor } from './claims.ts';
import type { Environment } from './environment.ts';
import { CLAIMS, GANG_NAMESPACE, JOBS, TEMPLATES } from './fixtures.ts';

/** One pod of a gang, from its creation to its end. */
export interface Run {
  /** Since the last pod ended. */
  readonly afterMs: number;
  /** How long it waits behind a scheduling gate. */
  readonly gatedMs: number;
  readonly lastsMs: number;
  readonly ending: 'Succeeded' | 'Failed' | 'deleted' | 'deletedWithJob';
  /** Just before the pod, a user writes a domain with the name of its automatic one, if that name is free. */
  readonly takesName: boolean;
}

export interface GangScript {
  /** Otherwise its pods are bare. */
  readonly hasJob: boolean;
  readonly runs: readonly Run[];
  /** From the end of the last run until its failed pods are cleaned up. */
  readonly finishesAfterMs: number;
  /** Then one more pod waits behind its gate until the world has settled. */
  readonly staysQueued: boolean;
  /** When a user deletes the automatic domain of the pod that there is then, as a share of the script's time. */
  readonly deletesDomainAtPercent: readonly number[];
}

export interface GangPod {
  readonly name: string;
  readonly domainName: string;
  readonly createdAt: number;
  /** The webhook let it into a closing domain, because no leader had acted on the mark in time. */
  readonly waitedInVain: boolean;
  isGated: boolean;
  /** The domain that its claim names, once it has a claim. */
  domainUID?: string | undefined;
  placedAt: number;
}

const LONGEST_REACTION_MS = 200;
const ADMISSION_RETRY_MS = 100;
const GRACE_PERIOD_MS = 1500;
const KUBELET_FINALIZER = 'kubelet';

/**
 * Labelled pods as the webhook has admitted them, one after another, with their share of the claims' controller, the scheduler
 * and the garbage collector. They have a node of their own, on which no daemon is run.
 */
export class Gang {
  readonly node: ObjectRef;
  /** The pod that has not ended. */
  pod: GangPod | undefined;
  /** The UIDs of the domains that a user has written. */
  readonly usersDomains = new Set<string>();
  /** When its script has run out, at the latest. */
  readonly endsAt: number;
  readonly #name: string;
  readonly #script: GangScript;
  readonly #environment: Environment;
  /** A job that is created again has another UID. */
  #jobs = 0;
  #pods = 0;
  /** Set while the webhook holds the next pod back. */
  #cancelAdmission: (() => void) | undefined;

  constructor(name: string, script: GangScript, environment: Environment) {
    const { server, time } = environment;
    this.node = { resource: NODES, name: `node-of-${name}` };
    this.#name = name;
    this.#script = script;
    this.#environment = environment;
    server.write({ verb: 'create', target: this.node, body: { metadata: { name: this.node.name } } });
    server.subscribe(TEMPLATES.plural, () => this.#soon(() => this.#schedule()));

    let at = 0;
    for (const run of script.runs) {
      at += run.afterMs;
      time.after(at, () => this.#start(run.gatedMs, run.takesName));
      at += run.lastsMs;
      time.after(at, () => this.end(run.ending));
      if (run.ending.startsWith('deleted')) at += GRACE_PERIOD_MS + 1;
    }
    at += script.finishesAfterMs;
    time.after(at, () => this.#finish());
    for (const percent of script.deletesDomainAtPercent) time.after((at * percent) / 100, () => this.#deleteDomain());
    this.endsAt = time.now + at * Math.max(1, ...script.deletesDomainAtPercent.map((percent) => percent / 100));
  }

  end(ending: Run['ending']): void {
    const { server, time } = this.#environment;
    const { pod } = this;
    this.#cancelAdmission?.();
    if (!pod) return;
    const ref = refOf(PODS, pod.name);
    const release = (patch: object): void => {
      this.pod = undefined;
      server.edit(ref, patch);
      server.remove(refOf(CLAIMS, pod.name));
    };
    if (ending === 'Succeeded' || ending === 'Failed') {
      release({ metadata: { labels: { phase: ending }, finalizers: null }, status: { phase: ending } });
      return;
    }
    pod.isGated = true;
    server.remove(ref);
    time.after(GRACE_PERIOD_MS, () => release({ metadata: { finalizers: null } }));
    if (ending === 'deletedWithJob' && this.#script.hasJob) this.#deleteJob();
  }

  #deleteDomain(): void {
    const { server } = this.#environment;
    const ref = refOf(DOMAINS, this.pod?.domainName ?? '');
    if (!this.usersDomains.has(server.get(ref)?.metadata.uid ?? '')) server.remove(ref);
  }

  get #jobUID(): string {
    return `${this.#name}-job-${this.#jobs}`;
  }

  #start(gatedMs: number, takesName: boolean, heldMs = 0): void {
    const { server, time } = this.#environment;
    const name = `${this.#name}-pod-${++this.#pods}`;
    const job = { apiVersion: 'batch/v1', kind: 'Job', name: this.#name, uid: this.#jobUID, controller: true };
    const meta = {
      name,
      labels: { [GROUP_LABEL]: this.#name, phase: 'Pending' },
      annotations: {},
      ownerReferences: this.#script.hasJob ? [job] : [],
    };
    const { domainName } = gangOf(gangFactsOf(meta), meta.ownerReferences);
    const domain = server.get(refOf(DOMAINS, domainName));
    const isHeld = mustHoldBack(domain && projectDomain(domain), false);
    // A pod that is refused for a Terminating domain is tried again.
    if (isHeld && (heldMs < LONGEST_HOLD_MS || domain?.metadata.deletionTimestamp)) {
      this.#environment.reach('pod held back by its closing domain');
      this.#cancelAdmission = time.after(ADMISSION_RETRY_MS, () =>
        this.#start(gatedMs, takesName, heldMs + ADMISSION_RETRY_MS),
      );
      return;
    }
    if (this.#script.hasJob)
      server.write({
        verb: 'create',
        target: refOf(JOBS, job.name),
        body: { metadata: { name: job.name, uid: job.uid } },
      });
    if (takesName) this.#writeDomain(domainName);
    const creationTimestamp = new Date(time.now).toISOString();
    const labels = { ...meta.labels, [AUTOMATIC_LABEL]: domainName };
    const metadata = { ...meta, labels, uid: name, creationTimestamp, finalizers: [KUBELET_FINALIZER] };
    const spec = { resourceClaims: [{ name: AUTOMATIC_CLAIM, resourceClaimTemplateName: domainName }] };
    const pod: GangPod = {
      name,
      domainName,
      createdAt: time.now,
      waitedInVain: isHeld,
      isGated: true,
      placedAt: Infinity,
    };
    this.pod = pod;
    server.write({ verb: 'create', target: refOf(PODS, name), body: { metadata, spec, status: { phase: 'Pending' } } });
    this.#soon(() => this.#schedule());
    if (gatedMs === Infinity) return;
    time.after(gatedMs, () => {
      pod.isGated = server.get(refOf(PODS, name))?.metadata.deletionTimestamp !== undefined;
      this.#soon(() => this.#schedule());
    });
  }

  /** It is a copy of an automatic domain with the name replaced throughout, its label included. */
  #writeDomain(name: string): void {
    const { server } = this.#environment;
    const ref = refOf(DOMAINS, name);
    if (server.get(ref)) return;
    const uid = `${this.#name}-own-${this.#pods}`;
    const metadata = { name, uid, labels: { [AUTOMATIC_LABEL]: name, [GROUP_LABEL]: this.#name } };
    this.usersDomains.add(uid);
    server.write({
      verb: 'create',
      target: ref,
      body: { metadata, spec: { channel: { resourceClaimTemplate: { name } } } },
    });
  }

  /** As in Kubernetes, a pod gets its claim at once, even behind a gate. */
  #schedule(): void {
    const { server, time } = this.#environment;
    const { pod } = this;
    if (!pod || pod.placedAt < Infinity) return;
    const claim = refOf(CLAIMS, pod.name);
    if (pod.domainUID === undefined) {
      pod.domainUID = server.get(refOf(TEMPLATES, pod.domainName))?.metadata.labels?.[DOMAIN_LABEL];
      if (pod.domainUID === undefined) return;
      const body = {
        metadata: { name: pod.name, labels: { [AUTOMATIC_LABEL]: pod.domainName } },
        spec: claimSpecFor(pod.domainUID),
      };
      server.write({ verb: 'create', target: claim, body });
      this.#soon(() => this.#schedule());
    } else if (!pod.isGated) {
      pod.placedAt = time.now;
      server.edit(claim, { status: allocationOn(this.node.name, pod.name) });
    }
  }

  #deleteJob(): void {
    const { server } = this.#environment;
    const uid = this.#jobUID;
    this.#jobs++;
    server.remove(refOf(JOBS, this.#name));
    for (const resource of [PODS, DOMAINS]) {
      this.#soon(() => {
        for (const { metadata } of server.list(resource)) {
          if (metadata.ownerReferences?.some((owner) => owner.uid === uid))
            server.remove(refOf(resource, metadata.name));
        }
      });
    }
  }

  /** Failed pods are cleaned up, because they would keep their domain for minutes. Those that succeeded stay. */
  #finish(): void {
    const { server } = this.#environment;
    for (const { metadata, status } of server.list(PODS)) {
      const isOurs = metadata.labels?.[GROUP_LABEL] === this.#name;
      if (isOurs && status?.phase === 'Failed') server.remove(refOf(PODS, metadata.name));
    }
    if (this.#script.staysQueued) this.#start(Infinity, false);
  }

  #soon(action: () => void): void {
    const { time, random } = this.#environment;
    time.after(random() * LONGEST_REACTION_MS, action);
  }
}

export function refOf(resource: Resource, name: string): ObjectRef {
  return { resource, namespace: GANG_NAMESPACE, name };
}
