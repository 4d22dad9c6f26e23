import type { PatchOperation } from '@compute-domains/kube/client/write';
import { onTestFinished } from 'vitest';
import type { ControlPlane } from './control-plane.ts';
import { type Reviewer, startWebhook, type WebhookRule } from './webhook-server.ts';

/** A mutating webhook until the end of the test. */
export async function installWebhook(plane: ControlPlane, rule: WebhookRule, answer: Reviewer): Promise<void> {
  onTestFinished(await startWebhook(plane, rule, answer));
}

/** Nothing admits the object unchanged. */
type Decision = { deny: string } | { patch: readonly PatchOperation[] } | undefined;

/** Until the end of the test, `decide` sees every update of a resource, such as `computedomains/status`. */
export function reviewUpdates(
  plane: ControlPlane,
  plural: string,
  decide: (object: unknown) => Decision,
): Promise<void> {
  return installWebhook(plane, { operation: 'UPDATE', plural }, (_, object) => {
    const decision = decide(object);
    if (!decision) return { allowed: true };
    if ('deny' in decision) return { allowed: false, status: { code: 403, message: decision.deny } };
    return {
      allowed: true,
      patchType: 'JSONPatch',
      patch: Buffer.from(JSON.stringify(decision.patch)).toString('base64'),
    };
  });
}
