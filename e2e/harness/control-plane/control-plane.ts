import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { Agent, request } from 'node:https';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { type Collection, pathOf } from '@compute-domains/kube/client/resource';
import { FaultLog } from '../history/fault-log.ts';
import { BASE_PATH, controlPlaneTool, tool } from '../paths.ts';
import { Child, capture, type Output } from '../processes/child.ts';
import { until } from '../wait.ts';
import { Api, clientFor } from './api.ts';
import { GO_ENV, startControllers } from './controllers.ts';
import { Etcd } from './etcd.ts';
import { writeKubeconfig } from './kubeconfig.ts';
import { claimSubnet, type Subnet } from './subnet.ts';
import { draFlags, kubernetesMinor } from './version.ts';

export const API_PORT = 26_443;
const ETCD_PORT = 26_379;
const EVENTS_ETCD_PORT = 26_381;

/** A real etcd, API server, controller manager and scheduler on loopback, with all their files in one folder. */
export class ControlPlane {
  readonly dir: string = mkdtempSync(path.join(tmpdir(), 'compute-domains-'));
  readonly subnet: Subnet;
  readonly caFile: string = path.join(this.dir, 'certs/apiserver.crt');
  readonly keyFile: string = path.join(this.dir, 'certs/apiserver.key');
  /** An administrator's. */
  readonly kubeconfig: string = path.join(this.dir, 'kubeconfig');
  readonly etcd: Etcd;
  /** The faults that hit every program. */
  readonly faults: FaultLog = new FaultLog();
  readonly minor: number = kubernetesMinor();
  /** Read when the controller manager and the scheduler start. */
  defaultRequestLimits = false;
  readonly #eventsEtcd: Etcd | undefined;
  readonly #agent = new Agent({ keepAlive: true });
  readonly #token = randomUUID();
  readonly #removeFiles = (): void => rmSync(this.dir, { recursive: true, force: true, maxRetries: 5 });
  #api: Api | undefined;
  #apiServerFlags: readonly string[];
  #apiServer: Child | undefined;
  #controllers: readonly Child[] = [];

  private constructor(subnet: Subnet, apiServerFlags: readonly string[], eventsEtcd: boolean) {
    this.subnet = subnet;
    this.#apiServerFlags = apiServerFlags;
    this.etcd = new Etcd(path.join(this.dir, 'etcd'), subnet.host, ETCD_PORT);
    if (eventsEtcd) this.#eventsEtcd = new Etcd(path.join(this.dir, 'events-etcd'), subnet.host, EVENTS_ETCD_PORT);
    process.on('exit', this.#removeFiles);
  }

  static async start(
    apiServerFlags: readonly string[] = [],
    eventsEtcd = false,
    admissionConfig?: object,
  ): Promise<ControlPlane> {
    const plane = new ControlPlane(await claimSubnet(), apiServerFlags, eventsEtcd);
    try {
      await plane.#start(admissionConfig);
    } catch (error) {
      await plane.stop();
      throw error;
    }
    return plane;
  }

  get server(): string {
    return `https://${this.subnet.host}:${API_PORT}`;
  }

  get api(): Api {
    if (!this.#api) throw new Error('the control plane has not started');
    return this.#api;
  }

  get eventsEtcd(): Etcd {
    if (!this.#eventsEtcd) throw new Error('events have no etcd of their own');
    return this.#eventsEtcd;
  }

  get apiServerPid(): number {
    return this.#apiServer?.pid ?? 0;
  }

  /** The environment in which kubectl, its plugins and Helm find this cluster and keep their caches inside it. */
  get env(): Record<string, string> {
    return { PATH: BASE_PATH, HOME: this.dir, KUBECONFIG: this.kubeconfig };
  }

  kubectl(args: readonly string[], input?: string): Promise<Output> {
    return capture({ command: tool('kubectl'), args, env: this.env }, input);
  }

  async mustKubectl(args: readonly string[], input?: string): Promise<string> {
    const { code, stdout, stderr } = await this.kubectl(args, input);
    if (code !== 0) throw new Error(`kubectl ${args.join(' ')} failed: ${stderr}`);
    return stdout;
  }

  /** A path of the API server that is not a resource, such as /metrics. */
  text(urlPath: string): Promise<string> {
    return this.#send('GET', urlPath);
  }

  /** The server's answer to a create by another user. Nothing is stored. */
  dryRunAs(user: string, target: Collection, body: object): Promise<string> {
    const headers = { 'impersonate-user': user, 'content-type': 'application/json' };
    return this.#send('POST', pathOf(target, { dryRun: 'All' }), headers, JSON.stringify(body));
  }

  /** With the scheduler. Start them after the CRDs exist: the garbage collector looks for new kinds only every 30 s. */
  startControllerManager(): void {
    this.#controllers = startControllers(this.kubeconfig, this.defaultRequestLimits);
  }

  /** With the scheduler. */
  async stopControllerManager(): Promise<void> {
    await Promise.all(this.#controllers.map((child) => child.kill()));
  }

  async killApiServer(): Promise<void> {
    this.faults.begin({ kind: 'down' });
    await this.#apiServer?.kill();
  }

  async startApiServer(flags: readonly string[] = this.#apiServerFlags): Promise<void> {
    const { host } = this.subnet;
    const file = (name: string): string => path.join(this.dir, name);
    const args = [
      `--etcd-servers=${this.etcd.url}`,
      ...(this.#eventsEtcd ? [`--etcd-servers-overrides=/events#${this.#eventsEtcd.url}`] : []),
      `--bind-address=${host}`,
      `--advertise-address=${host}`,
      `--secure-port=${API_PORT}`,
      '--endpoint-reconciler-type=none',
      '--service-cluster-ip-range=10.96.0.0/24',
      '--authorization-mode=RBAC',
      `--cert-dir=${file('certs')}`,
      `--token-auth-file=${file('tokens.csv')}`,
      '--service-account-issuer=https://kubernetes.default.svc',
      `--service-account-key-file=${file('accounts.key')}`,
      `--service-account-signing-key-file=${file('accounts.key')}`,
      // It taints each new Node as not ready, for a controller that does not run here to undo.
      '--disable-admission-plugins=TaintNodesByCondition',
      ...draFlags('apiServer'),
      ...flags,
    ];
    const server = new Child({ command: controlPlaneTool('kube-apiserver'), args, env: GO_ENV });
    [this.#apiServer, this.#apiServerFlags] = [server, flags];
    const hasEnded = (): Child | undefined =>
      [this.etcd.process, this.#eventsEtcd?.process, server].find((child) => child?.exit);
    await until('the API server', async () => hasEnded() || (await this.text('/readyz')) === 'ok', {
      intervalMs: 100,
      timeoutMs: 120_000,
    });
    if (hasEnded()) throw new Error(`the control plane did not start:\n${hasEnded()?.lines.slice(-5).join('\n')}`);
    this.faults.end('down');
  }

  async stop(): Promise<void> {
    this.#api?.client.close();
    this.#agent.destroy();
    const children = [...this.#controllers, this.#apiServer, this.etcd.process, this.#eventsEtcd?.process];
    await Promise.all(children.map((child) => child?.kill()));
    this.#removeFiles();
    process.off('exit', this.#removeFiles);
    this.subnet.release();
  }

  #send(method: string, urlPath: string, headers: object = {}, body?: string): Promise<string> {
    const options = {
      method,
      ca: readFileSync(this.caFile),
      headers: { authorization: `Bearer ${this.#token}`, ...headers },
      agent: this.#agent,
    };
    return new Promise((resolve, reject) => {
      request(this.server + urlPath, options, (reply) => {
        reply
          .setEncoding('utf8')
          .toArray()
          .then((parts) => resolve(parts.join('')), reject);
      })
        .on('error', reject)
        .end(body);
    });
  }

  async #start(admissionConfig: object | undefined): Promise<void> {
    if (admissionConfig) {
      const file = path.join(this.dir, 'admission.json');
      const header = { apiVersion: 'apiserver.config.k8s.io/v1', kind: 'AdmissionConfiguration' };
      writeFileSync(file, JSON.stringify({ ...header, ...admissionConfig }));
      this.#apiServerFlags = [...this.#apiServerFlags, `--admission-control-config-file=${file}`];
    }
    const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
    writeFileSync(path.join(this.dir, 'accounts.key'), privateKey.export({ type: 'pkcs1', format: 'pem' }));
    writeFileSync(path.join(this.dir, 'tokens.csv'), `${this.#token},admin,admin,system:masters\n`);
    await this.startApiServer();
    writeKubeconfig(this.kubeconfig, { server: this.server, caFile: this.caFile, token: this.#token });
    this.#api = new Api(await clientFor(this.kubeconfig, 'harness'));
  }
}
