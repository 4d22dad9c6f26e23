import path from 'node:path';
import { parseDuration } from '@compute-domains/service/duration';
import { CONTROLLER_ACCOUNT, DAEMON_ACCOUNT, DRIVER_NAMESPACE } from '../control-plane/cluster.ts';
import type { ControlPlane } from '../control-plane/control-plane.ts';
import { writeKubeconfig } from '../control-plane/kubeconfig.ts';
import { BASE_PATH, CONTROLLER } from '../paths.ts';
import { until } from '../wait.ts';
import { Child, type Command } from './child.ts';
import { sinceBoot } from './proc.ts';

export const LEASE_NAME = 'compute-domains-controller';
const HTTP_PORT = 8080;

/** A lease short enough for tests, and long enough to outlast a busy machine. */
export const SHORT_LEASE: Readonly<Record<string, string>> = {
  LEADER_ELECTION_ENABLED: 'true',
  LEADER_ELECTION_LEASE_DURATION: '6s',
  LEADER_ELECTION_RENEW_DEADLINE: '4s',
  LEADER_ELECTION_RETRY_PERIOD: '500ms',
};

export interface ControllerOptions {
  readonly name: string;
  /** The URL at which it reaches the API server. */
  readonly server: string;
  readonly env?: Readonly<Record<string, string | undefined>> | undefined;
  readonly args?: readonly string[] | undefined;
  readonly onLine?: (line: string) => void;
}

/** The built controller, under the chart's service account. */
export class ControllerProcess extends Child {
  readonly name: string;
  readonly kubeconfig: string;
  /** When `untilReady` first found its caches filled. Infinite until then. */
  readyAt = Infinity;
  readonly #origin: string;
  readonly #command: Command;

  private constructor(command: Command, { name, onLine }: ControllerOptions) {
    super(command, onLine);
    this.name = name;
    this.#command = command;
    this.kubeconfig = command.env.KUBECONFIG ?? '';
    this.#origin = `http://${command.env.HTTP_ENDPOINT}`;
  }

  static async start(plane: ControlPlane, options: ControllerOptions): Promise<ControllerProcess> {
    const { name, server, args = [] } = options;
    const token = await plane.api.token(DRIVER_NAMESPACE, CONTROLLER_ACCOUNT);
    const ip = plane.subnet.nextPodIP();
    const env = {
      PATH: BASE_PATH,
      KUBECONFIG: writeKubeconfig(path.join(plane.dir, `kubeconfig-${ip}`), { server, caFile: plane.caFile, token }),
      POD_NAME: name,
      NAMESPACE: DRIVER_NAMESPACE,
      IMAGE_NAME: 'compute-domains:local',
      CD_DAEMON_SERVICE_ACCOUNT_NAME: DAEMON_ACCOUNT,
      LEADER_ELECTION_LEASE_LOCK_NAMESPACE: DRIVER_NAMESPACE,
      LEADER_ELECTION_LEASE_LOCK_NAME: LEASE_NAME,
      HTTP_ENDPOINT: `${ip}:${HTTP_PORT}`,
      // Scenarios count writes and runs of IMEX, so a node is checked only where one asks for it.
      HEALTH_CHECK_INTERVAL: '0',
      ...options.env,
    };
    return new ControllerProcess({ command: CONTROLLER, args, env }, options);
  }

  get protectsAll(): boolean {
    return this.#setting('protect-domains') !== 'false';
  }

  get keepWarmMs(): number {
    return parseDuration(this.#setting('keep-warm') || '0s');
  }

  fetch(urlPath: string): Promise<Response> {
    return fetch(this.#origin + urlPath, { signal: AbortSignal.timeout(10_000) });
  }

  async metrics(): Promise<string> {
    return (await this.fetch('/metrics')).text();
  }

  async isLeader(): Promise<boolean> {
    return /^compute_domains_leader 1$/m.test(await this.metrics());
  }

  async untilReady(): Promise<void> {
    await until(`${this.name} to be ready`, async () => this.exit || (await this.fetch('/readyz')).ok);
    if (this.exit) throw new Error(`${this.name} exited: ${this.lines.join('\n')}`);
    this.readyAt = Math.min(this.readyAt, sinceBoot());
  }

  /** As given by `--flag=value` or by the flag's variable. */
  #setting(flag: string): string | undefined {
    const { args, env } = this.#command;
    const given = args.findLast((arg) => arg.startsWith(`--${flag}=`));
    return given?.slice(`--${flag}=`.length) ?? env[flag.toUpperCase().replaceAll('-', '_')];
  }
}
