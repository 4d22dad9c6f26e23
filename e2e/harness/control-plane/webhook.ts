import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import type { Resource } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import { onTestFinished } from 'vitest';
import { until } from '../wait.ts';
import type { ControlPlane } from './control-plane.ts';

const CONFIGURATIONS: Resource = {
  apiVersion: 'admissionregistration.k8s.io/v1',
  kind: 'MutatingWebhookConfiguration',
  plural: 'mutatingwebhookconfigurations',
};
const NAME = 'scenario';
const reviewSchema = v.object({ request: v.object({ uid: v.string(), resource: v.object({ resource: v.string() }) }) });

/** A mutating webhook until the end of the test. `answer` gives each review's response; without one, the call fails. */
export async function installWebhook(
  plane: ControlPlane,
  { operation, plural }: { operation: 'CREATE' | 'UPDATE'; plural: string },
  answer: () => object | undefined,
): Promise<void> {
  let isInForce = false;
  const cert = readFileSync(plane.caFile);
  const server = createServer({ cert, key: readFileSync(plane.keyFile) }, async (incoming, reply) => {
    const { uid, resource } = v.parse(reviewSchema, await json(incoming)).request;
    isInForce = true;
    const response = resource.resource === plural ? answer() : { allowed: true };
    const review = { apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview', response: { uid, ...response } };
    reply.writeHead(response ? 200 : 500, { 'content-type': 'application/json' }).end(JSON.stringify(review));
  });
  await once(server.listen(0, plane.subnet.host), 'listening');
  const url = `https://${plane.subnet.host}:${(server.address() as AddressInfo).port}`;
  const ruleFor = (verb: string, resource: string): object => ({
    operations: [verb],
    apiGroups: ['*'],
    apiVersions: ['*'],
    resources: [resource],
  });
  const webhook = {
    name: `${NAME}.example.com`,
    clientConfig: { url, caBundle: cert.toString('base64') },
    // The server takes a new webhook up a little later. A dry run of a Secret shows when it has.
    rules: [ruleFor(operation, plural), ruleFor('CREATE', 'secrets')],
    admissionReviewVersions: ['v1'],
    sideEffects: 'None',
  };
  await plane.api.create({ resource: CONFIGURATIONS }, { metadata: { name: NAME }, webhooks: [webhook] });
  const isCalled = async (): Promise<boolean> => {
    isInForce = false;
    await plane.mustKubectl(['create', 'secret', 'generic', NAME, '--dry-run=server']);
    return isInForce;
  };
  onTestFinished(async () => {
    await plane.api.delete({ resource: CONFIGURATIONS, name: NAME });
    await until('the webhook to be dropped', async () => !(await isCalled()));
    server.close().closeAllConnections();
  });
  await until('the webhook to be taken up', isCalled);
}
