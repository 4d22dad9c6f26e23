import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import type { Resource } from '@compute-domains/kube/client/resource';
import type { PatchOperation } from '@compute-domains/kube/client/write';
import * as v from 'valibot';
import { onTestFinished } from 'vitest';
import { until } from '../wait.ts';
import type { ControlPlane } from './control-plane.ts';

/** Given the object as it would be stored. Returning nothing admits it unchanged. */
export type Reviewer = (object: unknown) => { deny: string } | { patch: readonly PatchOperation[] } | undefined;

const CONFIGURATIONS: Resource = {
  apiVersion: 'admissionregistration.k8s.io/v1',
  kind: 'MutatingWebhookConfiguration',
  plural: 'mutatingwebhookconfigurations',
};
const NAME = 'reviewer';
const reviewSchema = v.object({
  request: v.object({ uid: v.string(), kind: v.object({ kind: v.string() }), object: v.unknown() }),
});

function responseFor(decision: ReturnType<Reviewer>): object {
  if (!decision) return { allowed: true };
  if ('deny' in decision) return { allowed: false, status: { code: 403, message: decision.deny } };
  const patch = Buffer.from(JSON.stringify(decision.patch)).toString('base64');
  return { allowed: true, patchType: 'JSONPatch', patch };
}

/** Until the end of the test, a webhook shows `review` every update of a resource, such as `computedomains/status`. */
export async function reviewUpdates(plane: ControlPlane, resource: string, review: Reviewer): Promise<void> {
  let sawSecret = false;
  const cert = readFileSync(plane.caFile);
  const server = createServer({ cert, key: readFileSync(plane.keyFile) }, async (incoming, reply) => {
    const { uid, kind, object } = v.parse(reviewSchema, await json(incoming)).request;
    const isSecret = kind.kind === 'Secret';
    sawSecret ||= isSecret;
    const response = { uid, ...responseFor(isSecret ? undefined : review(object)) };
    const body = { apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview', response };
    reply.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(body));
  });
  await once(server.listen(0, plane.subnet.host), 'listening');
  const url = `https://${plane.subnet.host}:${(server.address() as AddressInfo).port}`;
  const anyGroup = { apiGroups: ['*'], apiVersions: ['*'] };
  const webhook = {
    name: `${NAME}.example.com`,
    clientConfig: { url, caBundle: cert.toString('base64') },
    // The server takes a new webhook up a little later. A dry run of a Secret shows when it has.
    rules: [
      { ...anyGroup, operations: ['UPDATE'], resources: [resource] },
      { ...anyGroup, operations: ['CREATE'], resources: ['secrets'] },
    ],
    admissionReviewVersions: ['v1'],
    sideEffects: 'None',
  };
  await plane.api.create({ resource: CONFIGURATIONS }, { metadata: { name: NAME }, webhooks: [webhook] });
  const isCalled = async (): Promise<boolean> => {
    sawSecret = false;
    await plane.mustKubectl(['create', 'secret', 'generic', NAME, '--dry-run=server']);
    return sawSecret;
  };
  onTestFinished(async () => {
    await plane.api.delete({ resource: CONFIGURATIONS, name: NAME });
    await until('the webhook to be dropped', async () => !(await isCalled()));
    server.close().closeAllConnections();
  });
  await until('the webhook to be taken up', isCalled);
}
