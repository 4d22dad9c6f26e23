import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { SECRETS } from '@compute-domains/controller/automatic/certificate-reconciler';
import type { Resource } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import { until } from '../wait.ts';
import type { ControlPlane } from './control-plane.ts';

export interface WebhookRule {
  readonly operation: 'CREATE' | 'UPDATE' | '*';
  readonly plural: string | readonly string[];
  /** The write goes through when the call fails, or has had no answer in time. */
  readonly failOpen?: boolean;
  readonly timeoutSeconds?: number;
}

/** Gives the response to one review, given who writes and what would be stored. Without a response, the call fails. */
export type Reviewer = (username: string, object: unknown) => object | undefined | Promise<object | undefined>;

const CONFIGURATIONS: Resource = {
  apiVersion: 'admissionregistration.k8s.io/v1',
  kind: 'MutatingWebhookConfiguration',
  plural: 'mutatingwebhookconfigurations',
};
const reviewSchema = v.object({
  request: v.object({
    uid: v.string(),
    resource: v.object({ resource: v.string() }),
    userInfo: v.object({ username: v.string() }),
    object: v.unknown(),
  }),
});

/** Puts a mutating webhook in force, and returns the function that removes it. */
export async function startWebhook(
  plane: ControlPlane,
  { operation, plural, failOpen, timeoutSeconds = 10 }: WebhookRule,
  answer: Reviewer,
): Promise<() => Promise<void>> {
  const name = `webhook-${randomUUID()}`;
  const plurals = [plural].flat();
  let probes = 0;
  const cert = readFileSync(plane.caFile);
  const server = createServer({ cert, key: readFileSync(plane.keyFile) }, async (incoming, reply) => {
    // The API server drops a call when the client that caused it goes away.
    const body = await json(incoming).catch(() => undefined);
    if (!body) return;
    const { uid, resource, userInfo, object } = v.parse(reviewSchema, body).request;
    const isProbe = resource.resource === 'secrets';
    if (isProbe) probes++;
    const response = isProbe ? { allowed: true } : await answer(userInfo.username, object);
    const review = { apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview', response: { uid, ...response } };
    reply.writeHead(response ? 200 : 500, { 'content-type': 'application/json' }).end(JSON.stringify(review));
  });
  await once(server.listen(0, plane.subnet.host), 'listening');
  const url = `https://${plane.subnet.host}:${(server.address() as AddressInfo).port}`;
  const ruleFor = (verb: string, resources: readonly string[]): object => ({
    operations: [verb],
    apiGroups: ['*'],
    apiVersions: ['*'],
    resources,
  });
  const webhook = {
    name: `${name}.example.com`,
    clientConfig: { url, caBundle: cert.toString('base64') },
    // The server takes a new webhook up a little later. A dry run of a Secret shows when it has.
    rules: [ruleFor(operation, plurals), ruleFor('CREATE', ['secrets'])],
    admissionReviewVersions: ['v1'],
    sideEffects: 'None',
    failurePolicy: failOpen ? 'Ignore' : 'Fail',
    timeoutSeconds,
  };
  const isCalled = async (): Promise<boolean> => {
    const before = probes;
    await plane.api.client.dryRunCreate(
      { resource: SECRETS, namespace: 'default' },
      { apiVersion: 'v1', kind: 'Secret', metadata: { name } },
    );
    return probes > before;
  };
  const endFault = plane.faults.begin({ kind: 'webhook', plurals });
  await plane.api.create({ resource: CONFIGURATIONS }, { metadata: { name }, webhooks: [webhook] });
  await until('the webhook to be taken up', isCalled);
  return async () => {
    await plane.api.delete({ resource: CONFIGURATIONS, name });
    await until('the webhook to be dropped', async () => !(await isCalled()));
    server.close().closeAllConnections();
    endFault();
  };
}
