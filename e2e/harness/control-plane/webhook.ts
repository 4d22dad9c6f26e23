import { onTestFinished } from 'vitest';
import type { ControlPlane } from './control-plane.ts';
import { type Reviewer, startWebhook, type WebhookRule } from './webhook-server.ts';

/** A mutating webhook until the end of the test. */
export async function installWebhook(plane: ControlPlane, rule: WebhookRule, answer: Reviewer): Promise<void> {
  onTestFinished(await startWebhook(plane, rule, answer));
}
