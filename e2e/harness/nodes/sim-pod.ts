import { rmSync, watch, writeFileSync } from 'node:fs';
import { get } from 'node:http';
import path from 'node:path';
import { DOMAIN_LABEL, RESIDENT_LABEL } from '@compute-domains/api/names';
import { type ObjectRef, PODS, refTo } from '@compute-domains/kube/client/resource';
import { sleep, systemClock, timestamp } from '@compute-domains/service/clock';
import { Wakeup } from '@compute-domains/service/wakeup';
import type { V1Container } from '@kubernetes/client-node';
import type { ControlPlane } from '../control-plane/control-plane.ts';
import { writeKubeconfig } from '../control-plane/kubeconfig.ts';
import { BASE_PATH, STAND_IN } from '../paths.ts';
import { Child, type Command, capture, type Exit } from '../processes/child.ts';
import { sinceBoot } from '../processes/proc.ts';
import { resolveContainer } from './container-env.ts';
import { JOURNAL } from './imex-journal.ts';
import { type Pod, PodClaims } from './pod-claims.ts';
import { PodReporter } from './pod-reporter.ts';
import type { SimNode } from './sim-node.ts';
import type { NodeSurroundings } from './sim-plugin.ts';

/** One run of a daemon's container. */
export interface DaemonRun {
  readonly node: string;
  readonly pod: string;
  readonly ip: string;
  /** Undefined for a resident daemon, which serves one domain after another. */
  readonly domainUID: string | undefined;
  readonly cliqueID: string;
  readonly child: Child;
  readonly startedAt: number;
  /** When it was signalled or killed, or its pod was deleted. */
  dismissedAt?: number;
  endedAt?: number;
}

/**
 * How a pod's readiness is found. Frequent probes make a scenario quick, but from many pods they would spoil a measurement.
 * With `paced`, a resident daemon that has started is probed at a kubelet's pace. With `unprobed` it then stays Ready, so that no
 * side of a comparison pays for probes. With both, any other pod follows its IMEX's journal.
 */
export type Readiness = 'frequent' | 'paced' | 'unprobed';

export interface PodSurroundings {
  readonly plane: ControlPlane;
  readonly cluster: NodeSurroundings;
  readonly node: SimNode;
  readonly readiness: Readiness;
  readonly onRun: (run: DaemonRun) => void;
  readonly onLine: (source: string, line: string) => void;
}

type ContainerState =
  | { readonly kind: 'creating' }
  | { readonly kind: 'running'; readonly ready: boolean }
  | { readonly kind: 'ended'; readonly terminated: object };

const RESTART_DELAY_MS = 300;
const KUBELET_PROBE_MS = 2000;
const RESIDENT_PROBE_MS: Partial<Record<Readiness, number>> = { paced: KUBELET_PROBE_MS, unprobed: Infinity };

/** What a kubelet does for one daemon pod: prepare its claim, run its container, probe it, restart it, report, and end it. */
export class SimPod {
  readonly ref: ObjectRef;
  readonly uid: string;
  readonly ip: string;
  readonly isResident: boolean;
  readonly done: Promise<void>;
  readonly #pod: Pod;
  readonly #container: V1Container;
  readonly #surroundings: PodSurroundings;
  readonly #life = new AbortController();
  readonly #ending = new AbortController();
  readonly #probeDue = new Wakeup(systemClock);
  readonly #claims: PodClaims;
  readonly #reporter: PodReporter;
  #state: ContainerState = { kind: 'creating' };
  #readyChangedAt = timestamp(new Date());
  #restarts = -1;
  #lastState: object = {};
  #fate: 'run' | 'terminate' | 'vanish' = 'run';
  #run: DaemonRun | undefined;

  constructor(pod: Pod, surroundings: PodSurroundings) {
    const [container] = pod.spec?.containers ?? [];
    if (!container) throw new Error('a pod without a container');
    this.#pod = pod;
    this.#container = container;
    this.#surroundings = surroundings;
    this.ref = refTo(PODS, pod);
    this.uid = pod.metadata.uid;
    this.isResident = pod.metadata.labels?.[RESIDENT_LABEL] !== undefined;
    this.ip = surroundings.plane.subnet.nextPodIP();
    const { node, cluster } = surroundings;
    this.#claims = new PodClaims(pod, node, cluster);
    const reported = { ref: this.ref, uid: this.uid, status: () => this.#status() };
    this.#reporter = new PodReporter(reported, node, cluster.api, this.#life.signal);
    this.done = this.#live().finally(() => this.#life.abort());
  }

  /** The container's process, while it runs. */
  get daemon(): Child | undefined {
    return this.#run?.endedAt === undefined ? this.#run?.child : undefined;
  }

  get isReady(): boolean {
    return this.#state.kind === 'running' && this.#state.ready;
  }

  /** Ends the container on purpose, which the invariants then do not hold against the daemon. It restarts. */
  async endContainer(signal: 'SIGKILL' | 'SIGTERM'): Promise<Exit | undefined> {
    this.dismiss();
    return signal === 'SIGKILL' ? this.daemon?.kill() : this.daemon?.stop();
  }

  /** Tells the invariants that this run of the daemon is expected to end. */
  dismiss(): void {
    if (this.#run) this.#run.dismissedAt ??= sinceBoot();
  }

  /** Writes the pod's status again, as a kubelet does when it finds that the stored one differs. */
  reportAgain(): void {
    void this.#reporter.report();
  }

  update(pod: Pod): void {
    this.#claims.update(pod);
  }

  /** The pod is terminating, or gone. */
  end(fate: 'terminate' | 'vanish'): void {
    if (this.#fate !== 'vanish') this.#fate = fate;
    this.#ending.abort();
    this.#probeDue.ring();
    this.dismiss();
  }

  /** The simulation is over. */
  async destroy(): Promise<void> {
    this.end('vanish');
    this.#life.abort();
    await this.daemon?.kill();
    await this.done;
  }

  async #live(): Promise<void> {
    const { node } = this.#surroundings;
    const { signal } = this.#life;
    const isEnding = (): boolean => this.#fate !== 'run' && node.kubeletIsUp;
    await this.#claims.prepare(this.#ending.signal, () => this.reportAgain());
    if (this.#fate === 'run') {
      // Both belong to the pod, so a new one has nothing of the last.
      writeFileSync(node.hostsFile, `127.0.0.1\tlocalhost\n${this.ip}\t${this.ref.name}\n`);
      rmSync(node.imexStateDir, { recursive: true, force: true });
    }
    let command: Command | undefined;
    while (!signal.aborted && !isEnding()) {
      if (node.startsContainers && node.kubeletIsUp) {
        command = await this.#prepare().catch(() => undefined);
        if (command && !signal.aborted && !isEnding()) await this.#runContainer(command, isEnding);
      }
      if (!isEnding()) await sleep(systemClock, command ? RESTART_DELAY_MS : 50, signal);
    }
    await this.#claims.unprepare(signal);
    await this.#reporter.remove();
  }

  /** The environment that the DaemonSet and NVIDIA's plugin would give, and this node's stand-ins for its mounts. */
  async #prepare(): Promise<Command> {
    const { node, plane, cluster } = this.#surroundings;
    const { env, expand } = resolveContainer(this.#pod, this.#container, this.ip);
    const domainUID = this.#claims.daemonDomainUID ?? this.#pod.metadata?.labels?.[DOMAIN_LABEL] ?? '';
    const account = this.#pod.spec?.serviceAccountName ?? 'default';
    const token = await plane.api.token(this.ref.namespace ?? '', account, { name: this.ref.name, uid: this.uid });
    const domain = cluster.domain(domainUID);
    const [command = '', ...args] = (this.#container.command ?? []).map(expand);
    const injected = {
      CLIQUE_ID: node.cliqueID,
      COMPUTE_DOMAIN_UUID: domainUID,
      COMPUTE_DOMAIN_NAME: domain?.metadata.name,
      COMPUTE_DOMAIN_NAMESPACE: domain?.metadata.namespace,
      PATH: `${STAND_IN}:${BASE_PATH}`,
      IMEX_DIR: node.imexDir,
      // The stand-in keeps its journal and reads its faults beside its config.
      WORK_DIR: node.imexDir,
      IMEX_STATE_DIR: node.imexStateDir,
      HOSTS_FILE: node.hostsFile,
      KUBECONFIG: writeKubeconfig(path.join(node.dir, `kubeconfig-${this.uid}`), {
        server: node.server,
        caFile: plane.caFile,
        token,
      }),
    };
    return { command, args, env: { ...env, ...injected, ...node.env } };
  }

  async #runContainer(command: Command, isEnding: () => boolean): Promise<void> {
    const { node, readiness, onRun, onLine } = this.#surroundings;
    const child = new Child(node.launcher(command, node), (line) => onLine(node.name, line));
    const domainUID = this.isResident ? undefined : (command.env.COMPUTE_DOMAIN_UUID ?? '');
    const run: DaemonRun = {
      node: node.name,
      pod: this.ref.name,
      ip: this.ip,
      domainUID,
      cliqueID: node.cliqueID,
      child,
      startedAt: sinceBoot(),
    };
    this.#run = run;
    onRun(run);
    this.#restarts++;
    if (this.#state.kind === 'ended') this.#lastState = { terminated: this.#state.terminated };
    this.#setState({ kind: 'running', ready: false });

    const probeDue = this.#probeDue;
    const journal =
      readiness !== 'frequent' && !this.isResident ? watch(path.join(node.imexDir, JOURNAL), probeDue.ring) : undefined;
    const ended = child.exited.then((exit) => {
      run.endedAt = sinceBoot();
      const exitCode = exit.code ?? 137;
      const terminated = {
        exitCode,
        reason: exitCode === 0 ? 'Completed' : 'Error',
        message: child.lines.slice(-5).join('\n'),
        finishedAt: timestamp(new Date()),
      };
      this.#setState({ kind: 'ended', terminated });
      probeDue.ring();
    });
    let [stopping, failingSince, hasStarted] = [false, Infinity, false];
    while (!child.exit) {
      if (isEnding() && !stopping) void child.stop(this.#fate === 'vanish' ? 2000 : 30_000);
      stopping ||= isEnding();
      const ready = journal ? node.imex()?.upAt !== undefined : await this.#probe(command);
      // A resident daemon fails probes for the moment in which IMEX starts. A kubelet acts on two failures that lie a period
      // apart. Probes are more frequent here, so it is the time that counts and not their number.
      failingSince = ready ? Infinity : Math.min(failingSince, sinceBoot());
      const hasFailed = sinceBoot() - failingSince >= KUBELET_PROBE_MS;
      const hasTurned = ready !== this.isReady && (ready || !this.isResident || hasFailed);
      if (!child.exit && hasTurned) this.#setState({ kind: 'running', ready });
      const isSlow = this.isReady || journal || !this.#container.readinessProbe?.httpGet;
      hasStarted ||= ready && this.isResident;
      await probeDue.wait((hasStarted ? RESIDENT_PROBE_MS[readiness] : undefined) ?? (isSlow ? 500 : 100));
    }
    journal?.close();
    await ended;
  }

  async #probe(container: Command): Promise<boolean> {
    const { node } = this.#surroundings;
    const { httpGet, exec } = this.#container.readinessProbe ?? {};
    if (!httpGet) {
      const [command = '', ...args] = (exec?.command ?? []).map(
        resolveContainer(this.#pod, this.#container, this.ip).expand,
      );
      return (await capture(node.launcher({ command, args, env: container.env }, node))).code === 0;
    }
    return new Promise((resolve) => {
      const request = {
        host: this.ip,
        port: httpGet.port,
        path: httpGet.path,
        agent: false,
        signal: AbortSignal.timeout(5000),
      };
      get(request, (reply) => resolve(reply.resume().statusCode === 200)).on('error', () => resolve(false));
    });
  }

  #setState(state: ContainerState): void {
    const wasReady = this.isReady;
    this.#state = state;
    if (wasReady !== this.isReady) this.#readyChangedAt = timestamp(new Date());
    this.reportAgain();
  }

  #status(): object {
    const { name, image } = this.#container;
    const ready = this.isReady;
    if (this.#state.kind === 'creating') {
      const state = { waiting: { reason: 'ContainerCreating' } };
      return { phase: 'Pending', containerStatuses: [{ name, image, imageID: '', ready, restartCount: 0, state }] };
    }
    const state = this.#state.kind === 'ended' ? { terminated: this.#state.terminated } : { running: {} };
    return {
      phase: 'Running',
      podIP: this.ip,
      podIPs: [{ ip: this.ip }],
      conditions: [{ type: 'Ready', status: ready ? 'True' : 'False', lastTransitionTime: this.#readyChangedAt }],
      containerStatuses: [
        { name, image, imageID: '', ready, restartCount: this.#restarts, state, lastState: this.#lastState },
      ],
    };
  }
}
