/** Runs a kubeconfig's credential plugin. The client library's runner gives it no stdin and no KUBERNETES_EXEC_INFO. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { isatty } from 'node:tty';
import type { Clock } from '@compute-domains/service/clock';
import { codeOf, messageOf, UsageError } from '@compute-domains/service/errors';
import type { Environment } from '@compute-domains/service/flags';
import * as v from 'valibot';
import type { Cluster, Exec } from './kubeconfig.ts';

const optionalText = v.nullish(v.string(), '');
const answerSchema = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({
    status: v.object({
      token: optionalText,
      clientCertificateData: optionalText,
      clientKeyData: optionalText,
      expirationTimestamp: optionalText,
    }),
  }),
);
export type ExecCredential = v.InferOutput<typeof answerSchema>['status'];

export interface ExecPluginOptions {
  readonly exec: Exec;
  readonly cluster: Cluster;
  readonly authority: Buffer | undefined;
  readonly env: Environment;
  readonly clock: Clock;
  /** A person runs the program, so the plugin may prompt on stderr and read their terminal. */
  readonly attended: boolean;
}

export class ExecPlugin {
  readonly #options: ExecPluginOptions;
  #cached: ExecCredential | undefined;
  #running: Promise<ExecCredential> | undefined;

  constructor(options: ExecPluginOptions) {
    this.#options = options;
  }

  /** Requests that are sent side by side share one run, so that a person is asked once. */
  async credential(): Promise<ExecCredential> {
    const hasExpired = Date.parse(this.#cached?.expirationTimestamp ?? '') <= this.#options.clock.date().getTime();
    if (this.#cached && !hasExpired) return this.#cached;
    this.#running ??= this.#run().finally(() => {
      this.#running = undefined;
    });
    this.#cached = await this.#running;
    return this.#cached;
  }

  forget(): void {
    this.#cached = undefined;
  }

  async #run(): Promise<ExecCredential> {
    const { command, installHint } = this.#options.exec;
    try {
      // The output is never quoted, because it may hold a token.
      const answer = v.safeParse(answerSchema, await this.#output());
      if (!answer.success) throw new Error('it printed no ExecCredential with a status');
      const { status } = answer.output;
      if (status.token || (status.clientCertificateData && status.clientKeyData)) return status;
      throw new Error('it gave neither a token nor a certificate with its key');
    } catch (error) {
      const reason = codeOf(error) === 'ENOENT' ? `it is not installed. ${installHint}` : messageOf(error);
      throw new UsageError(`the credential plugin ${command} failed: ${reason.replace(/\s+/g, ' ').trim()}`);
    }
  }

  async #output(): Promise<string> {
    const { exec, env, attended } = this.#options;
    const interactive = attended && exec.interactiveMode !== 'Never' && isatty(0);
    if (attended && !interactive && exec.interactiveMode === 'Always') {
      throw new Error('its interactiveMode is Always, and stdin is not a terminal');
    }
    const spec = { interactive, cluster: exec.provideClusterInfo ? this.#clusterInfo() : undefined };
    const child = spawn(exec.command, exec.args, {
      env: {
        ...env,
        ...Object.fromEntries(exec.env.map(({ name, value }) => [name, value])),
        KUBERNETES_EXEC_INFO: JSON.stringify({ kind: 'ExecCredential', apiVersion: exec.apiVersion, spec }),
      },
      stdio: [interactive ? 'inherit' : 'ignore', 'pipe', attended ? 'inherit' : 'pipe'],
    });
    const [[code, signal], stdout, stderr] = await Promise.all([
      once(child, 'close'),
      child.stdout ? text(child.stdout) : '',
      child.stderr ? text(child.stderr) : '',
    ]);
    if (code !== 0) throw new Error(stderr.trim() || (signal ? `it was ended by ${signal}` : `exit code ${code}`));
    return stdout;
  }

  #clusterInfo(): object {
    const { cluster, authority } = this.#options;
    return {
      server: cluster.server,
      'tls-server-name': cluster['tls-server-name'] || undefined,
      'insecure-skip-tls-verify': cluster['insecure-skip-tls-verify'] || undefined,
      'certificate-authority-data': authority?.toString('base64'),
      'proxy-url': cluster['proxy-url'] || undefined,
      config: cluster.extensions.find(({ name }) => name === 'client.authentication.k8s.io/exec')?.extension ?? null,
    };
  }
}
