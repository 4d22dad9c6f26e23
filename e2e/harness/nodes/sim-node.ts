import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { sleep, systemClock } from '@compute-domains/service/clock';
import { FaultLog } from '../history/fault-log.ts';
import type { Link } from '../network/link.ts';
import { type Command, signalQuietly } from '../processes/child.ts';
import { sinceBoot } from '../processes/proc.ts';
import { slotAddresses } from './hosts-file.ts';
import { type ImexFaults, type ImexRun, JOURNAL, readImexRuns, writeImexFaults } from './imex-journal.ts';
import { IMEX_CONFIG_TEMPLATE } from './imex-template.ts';
import { type NodeSurroundings, SimPlugin } from './sim-plugin.ts';
import type { SimPod } from './sim-pod.ts';
import type { WorkloadPod } from './workload-pod.ts';

/** Turns a container's command into the process that runs it here. */
export type Launcher = (command: Command, node: SimNode) => Command;

/** A GPU node without a kubelet or a GPU: a folder, a way to the API server, and switches for faults. */
export class SimNode {
  readonly name: string;
  readonly dir: string;
  readonly imexDir: string;
  /** Stands for /var/run/nvidia-imex. */
  readonly imexStateDir: string;
  readonly hostsFile: string;
  /** The URL at which its daemons reach the API server. */
  readonly server: string;
  readonly #link: Link | undefined;
  /** Empty for a node without a fabric. A change takes effect at the next container. */
  cliqueID: string;
  /** Added to each container's environment. */
  env: Record<string, string> = {};
  launcher: Launcher = (command) => command;
  /** Off, it starts no daemon's container, first or again. */
  startsContainers = true;
  /** Its daemon pods, oldest first, until they are gone. */
  readonly pods: SimPod[] = [];
  /** Its other pods, until they have ended. */
  readonly workloads: WorkloadPod[] = [];
  readonly plugin: SimPlugin;
  readonly faults: FaultLog = new FaultLog();
  /** When the scenario killed each IMEX, by PID. */
  readonly #imexKills = new Map<number, number>();
  #kubeletIsUp = true;
  #imexFaults: ImexFaults = {};

  constructor(name: string, cliqueID: string, dir: string, route: Link | string, cluster: NodeSurroundings) {
    this.name = name;
    this.cliqueID = cliqueID;
    this.dir = dir;
    this.plugin = new SimPlugin(this, cluster);
    this.imexDir = path.join(dir, 'imexd');
    this.imexStateDir = path.join(dir, 'imex-state');
    this.hostsFile = path.join(dir, 'hosts');
    this.#link = typeof route === 'string' ? undefined : route;
    this.server = typeof route === 'string' ? route : route.tcp.url;
    mkdirSync(this.imexDir, { recursive: true });
    writeFileSync(path.join(this.imexDir, 'imexd.cfg.tmpl'), IMEX_CONFIG_TEMPLATE);
    writeFileSync(path.join(this.imexDir, JOURNAL), '');
  }

  get link(): Link {
    if (!this.#link) throw new Error(`${this.name} has no link of its own`);
    return this.#link;
  }

  get hasLink(): boolean {
    return this.#link !== undefined;
  }

  /** Off, its kubelet neither reports nor hears anything, while its containers run on. */
  get kubeletIsUp(): boolean {
    return this.#kubeletIsUp;
  }

  set kubeletIsUp(isUp: boolean) {
    this.#kubeletIsUp = isUp;
    if (isUp) this.faults.end('kubeletDown');
    else this.faults.begin({ kind: 'kubeletDown' });
  }

  /** False if the signal is aborted first. */
  async untilKubeletIsUp(signal: AbortSignal): Promise<boolean> {
    while (!this.#kubeletIsUp && !signal.aborted) await sleep(systemClock, 50, signal);
    return !signal.aborted;
  }

  /** Its newest daemon pod. */
  get pod(): SimPod | undefined {
    return this.pods.at(-1);
  }

  imexRuns(): ImexRun[] {
    return readImexRuns(this.imexDir).map((run) => {
      const killedAt = this.#imexKills.get(run.pid) ?? -Infinity;
      // A kill from before this run's start hit an earlier process with the same PID.
      return killedAt > run.startedAt - 50 ? { ...run, killedAt } : run;
    });
  }

  /** The IMEX that is running, if any. */
  imex(): ImexRun | undefined {
    return this.imexRuns().find(({ running }) => running);
  }

  /** Replaces the faults of the stand-in; without arguments, ends them. */
  setImexFaults(faults: ImexFaults = {}): void {
    this.#imexFaults = faults;
    writeImexFaults(this.imexDir, faults);
  }

  get imexIsUnready(): boolean {
    const { ctl, ctlError, state } = this.#imexFaults;
    return (ctl ?? ctlError ?? state ?? 'READY') !== 'READY';
  }

  killImex(): void {
    const pid = this.imex()?.pid;
    if (!pid) return;
    this.#imexKills.set(pid, sinceBoot());
    signalQuietly(pid, 'SIGKILL');
  }

  /** The address of each slot in the hosts file. */
  hosts(): string[] {
    return slotAddresses(readFileSync(this.hostsFile, 'utf8'));
  }
}
