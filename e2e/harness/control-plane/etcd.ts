import { cp, mkdtemp, rename, rm } from 'node:fs/promises';
import { controlPlaneTool } from '../paths.ts';
import { Child } from '../processes/child.ts';
import { processInfo, sinceBoot } from '../processes/proc.ts';
import { until } from '../wait.ts';

export interface Snapshot {
  readonly dir: string;
  readonly at: number;
}

/** A single-member etcd. It listens for clients on the given port, and for peers on the next. */
export class Etcd {
  readonly url: string;
  readonly #peerUrl: string;
  readonly #dir: string;
  #process: Child;

  constructor(dir: string, host: string, port: number) {
    this.url = `http://${host}:${port}`;
    this.#peerUrl = `http://${host}:${port + 1}`;
    this.#dir = dir;
    this.#process = this.#spawn();
  }

  get process(): Child {
    return this.#process;
  }

  /** Copies the files of the frozen process. It recovers from those as from a crash, so no etcdctl is needed. */
  async snapshot(): Promise<Snapshot> {
    const dir = await mkdtemp(`${this.#dir}-snapshot-`);
    const at = sinceBoot();
    this.#process.signal('SIGSTOP');
    try {
      await until('etcd to freeze', () => processInfo(this.#process.pid)?.state === 'T');
      // A .tmp file is the empty space that etcd sets aside for its next log.
      await cp(this.#dir, dir, { recursive: true, filter: (file) => !file.endsWith('.tmp') });
    } finally {
      this.#process.signal('SIGCONT');
    }
    return { dir, at };
  }

  /** Restarts from the snapshot, which is used up. The revision goes back with the data. */
  async restore({ dir }: Snapshot): Promise<void> {
    await this.#process.kill();
    await rm(this.#dir, { recursive: true });
    await rename(dir, this.#dir);
    this.#process = this.#spawn();
  }

  #spawn(): Child {
    const args = [
      `--data-dir=${this.#dir}`,
      `--listen-client-urls=${this.url}`,
      `--advertise-client-urls=${this.url}`,
      `--listen-peer-urls=${this.#peerUrl}`,
      `--initial-advertise-peer-urls=${this.#peerUrl}`,
      `--initial-cluster=default=${this.#peerUrl}`,
    ];
    const { GOMAXPROCS, ETCD_UNSAFE_NO_FSYNC } = process.env;
    const env = {
      GOMAXPROCS,
      ETCD_UNSAFE_NO_FSYNC,
      ...(process.arch === 'arm64' && { ETCD_UNSUPPORTED_ARCH: 'arm64' }),
    };
    return new Child({ command: controlPlaneTool('etcd'), args, env });
  }
}
