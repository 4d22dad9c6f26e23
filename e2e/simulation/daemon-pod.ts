import { DAEMON_CONTAINER, type DnsNameFormat, DOMAIN_LABEL } from '@compute-domains/api/names';
import { parseImexOverrides } from '@compute-domains/api/overrides';
import type { PeerSettings } from '@compute-domains/api/peer-settings';
import type { NodeIdentity } from '@compute-domains/daemon/membership/identity';
import { type ObjectRef, PODS } from '@compute-domains/kube/client/resource';
import type { V1PodSpec } from '@kubernetes/client-node';
import type { Daemon } from './daemon.ts';
import type { Environment } from './environment.ts';
import { DRIVER_NAMESPACE, TEMPLATES } from './fixtures.ts';
import type { Stored } from './model-store.ts';
import { ModelWorkspace, type NodeDirectory } from './workspace.ts';

/** Stands for the grace period: it keeps a deleted pod in the store until its kubelet lets go. */
const KUBELET_FINALIZER = 'kubelet';

/** A pod of the resident DaemonSet, or of one domain's own. */
export class DaemonPod {
  readonly ref: ObjectRef;
  /** It gets its address and its clique when it is bound. */
  self: NodeIdentity & PeerSettings;
  /** Undefined for a resident daemon. */
  readonly fixedDomainUID: string | undefined;
  readonly workspace: ModelWorkspace;
  /** A fault has deleted it, or has given it a rival on its node. */
  isDoomed = false;
  starts = 0;
  /** The domain that its claim names, once it has a claim. */
  claimedFor: string | undefined;
  readonly #environment: Environment;
  readonly #podSpec: Partial<V1PodSpec>;
  /** What the kubelet last told the API server. */
  #reported = '';
  #isReady = false;
  #flips = 0;
  #failingSince = Infinity;

  constructor(name: string, nodeName: string, daemonSet: Stored, directory: NodeDirectory, environment: Environment) {
    const { metadata, spec } = daemonSet.spec?.template ?? {};
    const variable = (key: string): string => spec?.containers[0]?.env?.find((each) => each.name === key)?.value ?? '';
    this.#environment = environment;
    this.#podSpec = spec ?? {};
    this.ref = { resource: PODS, namespace: DRIVER_NAMESPACE, name };
    this.fixedDomainUID = daemonSet.metadata.labels?.[DOMAIN_LABEL];
    this.workspace = new ModelWorkspace(environment, directory);
    this.self = {
      podName: name,
      podUID: name,
      podNamespace: DRIVER_NAMESPACE,
      podIP: '',
      nodeName,
      cliqueID: '',
      maxNodes: Number(variable('MAX_NODES_PER_IMEX_DOMAIN')),
      dnsNameFormat: variable('DNS_NAME_FORMAT') as DnsNameFormat,
      overrides: parseImexOverrides(variable('IMEX_CONFIG_OVERRIDES')),
    };
    const nodeSelectorTerms = [{ matchFields: [{ key: 'metadata.name', operator: 'In', values: [nodeName] }] }];
    const affinity = { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } };
    const body = {
      metadata: { ...metadata, name, uid: name, ownerReferences: [referenceTo(daemonSet)] },
      spec: { affinity, schedulingGates: spec?.schedulingGates },
    };
    environment.server.write({ verb: 'create', target: this.ref, body });
  }

  get stored(): Stored | undefined {
    return this.#environment.server.get(this.ref);
  }

  /** The domain in its label. */
  get domainUID(): string | undefined {
    return this.stored?.metadata.labels?.[DOMAIN_LABEL];
  }

  get isEnding(): boolean {
    const { stored } = this;
    return !stored || stored.metadata.deletionTimestamp !== undefined;
  }

  /** Its DaemonSet has deleted it without notice, so its Ready can only be withdrawn afterwards. */
  get endsWithLabel(): boolean {
    return this.isEnding && this.fixedDomainUID !== undefined;
  }

  get hasLostDaemonSet(): boolean {
    const owners = this.stored?.metadata.ownerReferences ?? [];
    return !owners.some(({ kind, uid }) => kind === 'DaemonSet' && this.#environment.server.hasUID(uid));
  }

  /** It needs a claim, and that needs its template. */
  isSchedulable(): boolean {
    const name = this.#podSpec.resourceClaims?.[0]?.resourceClaimTemplateName ?? '';
    const template = this.#environment.server.get({ resource: TEMPLATES, name })?.metadata;
    this.claimedFor ??= template && (this.fixedDomainUID ?? template.ownerReferences?.[0]?.uid);
    return this.claimedFor !== undefined && !this.#podSpec.schedulingGates;
  }

  bind(podIP: string, cliqueID: string): void {
    this.self = { ...this.self, podIP, cliqueID };
    this.#environment.server.edit(this.ref, {
      metadata: { finalizers: [KUBELET_FINALIZER] },
      spec: { nodeName: this.self.nodeName, affinity: null },
    });
  }

  /** After a restore, the server has forgotten what the kubelet told it. */
  forgetReport(): void {
    this.#reported = '';
  }

  /**
   * Returns whether there was news. A pod that was Ready stays so until its probe has failed for `patienceMs`, and `recheck` is
   * called when that time is up.
   */
  reportStatus(daemon: Daemon | undefined, isPowered: boolean, patienceMs: number, recheck: () => void): boolean {
    const { server, time } = this.#environment;
    if (this.starts === 0) return false;
    const isRunning = daemon?.hasExited === false;
    const passes = isRunning && daemon.shipped.whyNotReady() === undefined;
    if (passes || !isRunning) this.#failingSince = Infinity;
    else if (this.#failingSince === Infinity) {
      this.#failingSince = time.now;
      if (this.#isReady && patienceMs > 0) time.after(patienceMs, recheck);
    }
    const ready = passes || (isRunning && this.#isReady && time.now < this.#failingSince + patienceMs);
    const truth = `${this.starts} ${ready} ${isRunning} ${isPowered}`;
    if (truth === this.#reported) return false;
    this.#reported = truth;
    if (ready !== this.#isReady) this.#flips++;
    this.#isReady = ready;
    const conditions = [{ type: 'Ready', status: ready ? 'True' : 'False', lastTransitionTime: String(this.#flips) }];
    const exit = this.starts > 1 ? { waiting: { reason: 'CrashLoopBackOff' } } : { terminated: { exitCode: 137 } };
    const state = isRunning ? {} : exit;
    const containerStatuses = [{ name: DAEMON_CONTAINER, ready, restartCount: this.starts - 1, state }];
    const status = { conditions, ...(isPowered && { podIP: this.self.podIP, containerStatuses }) };
    server.edit(this.ref, { status });
    return true;
  }
}

export function referenceTo({ metadata: { name, uid } }: Stored): object {
  return { apiVersion: 'apps/v1', kind: 'DaemonSet', name, uid, controller: true };
}
