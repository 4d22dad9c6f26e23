import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { GROUP_LABEL } from '@compute-domains/api/names';
import { SECRETS } from '@compute-domains/controller/automatic/certificate-reconciler';
import { PODS, type Resource, WEBHOOK_CONFIGURATIONS } from '@compute-domains/kube/client/resource';
import { DRIVER_NAMESPACE } from './control-plane/cluster.ts';
import type { ControlPlane } from './control-plane/control-plane.ts';
import { until } from './wait.ts';

const SERVICES: Resource = { apiVersion: 'v1', kind: 'Service', plural: 'services' };
const NAME = 'compute-domains-webhook';
const PORT = 9443;

export const AUTOMATIC_VALUES = { automaticDomains: { enabled: true } };
export const WEBHOOK_SECRET = { resource: SECRETS, namespace: DRIVER_NAMESPACE, name: NAME };
export const WEBHOOK_CONFIGURATION = { resource: WEBHOOK_CONFIGURATIONS, name: NAME };

/** Stands in for kube-proxy, which does not run here: it takes the API server's connections to the chart's webhook. */
export class WebhookService {
  /** The address of the replica that new connections go to. */
  backend = '';
  readonly #plane: ControlPlane;
  readonly #sockets = new Set<Socket>();
  readonly #server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host: this.backend || this.#plane.subnet.host, port: PORT, noDelay: true });
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ] as const) {
      this.#sockets.add(from);
      from.on('error', () => to.destroy()).on('close', () => this.#sockets.delete(from));
      from.pipe(to);
    }
  });

  private constructor(plane: ControlPlane) {
    this.#plane = plane;
  }

  static async start(plane: ControlPlane): Promise<WebhookService> {
    const service = new WebhookService(plane);
    await once(service.#server.listen(0, plane.subnet.host), 'listening');
    const { port } = service.#server.address() as AddressInfo;
    // A Service's endpoints may not be on loopback, but an external name may. The API server still checks the certificate
    // against the Service's own name.
    const spec = { type: 'ExternalName', externalName: plane.subnet.host };
    await plane.api.merge({ resource: SERVICES, namespace: DRIVER_NAMESPACE, name: NAME }, { spec });
    const body = [{ op: 'replace', path: '/webhooks/0/clientConfig/service/port', value: port }] as const;
    await plane.api.client.write({ verb: 'patch', target: WEBHOOK_CONFIGURATION, body });
    return service;
  }

  /** The variables for one more replica, which also becomes the backend. */
  addReplica(): { AUTOMATIC_DOMAINS: string; WEBHOOK_ENDPOINT: string } {
    this.backend = this.#plane.subnet.nextPodIP();
    return { AUTOMATIC_DOMAINS: 'true', WEBHOOK_ENDPOINT: `${this.backend}:${PORT}` };
  }

  /** Waits until the API server has had a pod admitted by the backend, over a new connection. */
  async untilServing(): Promise<void> {
    this.disconnect();
    const metadata = { name: 'probe', labels: { [GROUP_LABEL]: 'probe' } };
    const pod = { apiVersion: 'v1', kind: 'Pod', metadata, spec: { containers: [{ name: 'probe', image: 'none' }] } };
    const admit = (): Promise<unknown> =>
      this.#plane.api.client.dryRunCreate({ resource: PODS, namespace: 'default' }, pod);
    await until('the webhook', async () => JSON.stringify(await admit()).includes('resourceClaims'), {
      intervalMs: 200,
    });
  }

  disconnect(): void {
    for (const socket of this.#sockets) socket.destroy();
  }

  close(): void {
    this.#server.close();
    this.disconnect();
  }
}
