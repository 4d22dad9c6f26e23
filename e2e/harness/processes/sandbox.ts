import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { IMEX_CONFIG_TEMPLATE } from '../nodes/imex-template.ts';
import { BASE_PATH, CONTROLLER, DAEMON, STAND_IN } from '../paths.ts';
import type { Command } from './child.ts';

/** Nothing is ever sent there: the sandbox fails each connection before it is made. */
export const SANDBOX_SERVER = '127.0.0.1:26999';

export interface KubeconfigParts {
  readonly cluster?: object;
  readonly user?: object;
  readonly context?: object;
}

export function kubeconfigOf({ cluster, user = { token: 'unused' }, context }: KubeconfigParts = {}): object {
  return {
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': 'test',
    clusters: [{ name: 'test', cluster: { server: `https://${SANDBOX_SERVER}`, ...cluster } }],
    users: [{ name: 'test', user }],
    contexts: [{ name: 'test', context: { cluster: 'test', user: 'test', ...context } }],
  };
}

/** A folder with valid inputs for both programs and no network, in which a test spoils one input. */
export class Sandbox {
  readonly #root: string = mkdtempSync(path.join(tmpdir(), 'compute-domains-input-'));
  readonly #connectLog: string = path.join(this.#root, 'connections');
  readonly dir: string = path.join(this.#root, 'files');

  constructor() {
    this.write('imexd/imexd.cfg.tmpl', IMEX_CONFIG_TEMPLATE);
    this.write('hosts', '127.0.0.1\tlocalhost\n');
    this.write('kubeconfig', JSON.stringify(kubeconfigOf()));
    writeFileSync(this.#connectLog, '');
  }

  file(name: string): string {
    return path.join(this.dir, name);
  }

  write(name: string, content: string | Uint8Array): void {
    mkdirSync(path.dirname(this.file(name)), { recursive: true });
    writeFileSync(this.file(name), content);
  }

  /** Every file with its content. */
  snapshot(): Record<string, string> {
    const files = readdirSync(this.dir, { recursive: true, encoding: 'utf8' });
    const contentOf = (file: string): string => (statSync(file).isFile() ? readFileSync(file, 'latin1') : '');
    return Object.fromEntries(files.map((name) => [name, contentOf(this.file(name))]));
  }

  /** The addresses that programs have tried to reach. */
  connections(): string[] {
    return readFileSync(this.#connectLog, 'utf8').split('\n').slice(0, -1);
  }

  daemon(env: Command['env'] = {}, args: readonly string[] = ['run']): Command {
    return this.#command(DAEMON, args, {
      COMPUTE_DOMAIN_UUID: '0b7c9a52-0f0e-4a55-9d5c-3c1f6f0c8e11',
      CLIQUE_ID: '6a130f54-faaa-4b8f-847f-be44ab70f917.1',
      NODE_NAME: 'node-1',
      POD_IP: '127.0.0.9',
      POD_UID: '5d0e1c0a-7a0b-4f0c-8a57-0d9b1f6f2a33',
      POD_NAME: 'daemon-1',
      POD_NAMESPACE: 'driver',
      IMEX_DIR: this.file('imexd'),
      HOSTS_FILE: this.file('hosts'),
      ...env,
    });
  }

  controller(env: Command['env'] = {}, args: readonly string[] = []): Command {
    return this.#command(CONTROLLER, args, { POD_NAME: 'controller-1', IMAGE_NAME: 'image:1', ...env });
  }

  remove(): void {
    rmSync(this.#root, { recursive: true, force: true });
  }

  #command(command: string, args: readonly string[], env: Command['env']): Command {
    const surroundings = {
      PATH: `${STAND_IN}:${BASE_PATH}`,
      HOME: this.dir,
      KUBECONFIG: this.file('kubeconfig'),
      NODE_OPTIONS: `--require ${JSON.stringify(path.join(import.meta.dirname, 'no-network.cjs'))}`,
      CONNECT_LOG: this.#connectLog,
    };
    return { command, args, env: { ...surroundings, ...env } };
  }
}
