/** What can be learnt of the webhook that gives a labelled pod its channel. */

import { metaSchema } from '@compute-domains/api/meta';
import { AUTOMATIC_CLAIM, GROUP_LABEL, WEBHOOK_NAME } from '@compute-domains/api/names';
import { ApiError } from '@compute-domains/kube/client/api-error';
import { PODS, WEBHOOK_CONFIGURATIONS } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import type { Session } from '../session.ts';
import { podSpecSchema } from '../state/pod.ts';
import type { Trial, Webhook, WebhookConfiguration } from '../state/webhook.ts';
import { listIfAllowed } from './access.ts';

export async function readWebhook(session: Session): Promise<Webhook> {
  const found = await listIfAllowed(session.client, { resource: WEBHOOK_CONFIGURATIONS }, parseConfiguration);
  const configuration = found && (found[0] ?? 'missing');
  return { configuration, trial: configuration === 'missing' ? undefined : await tryPod(session) };
}

const configurationSchema = v.object({
  metadata: metaSchema,
  webhooks: v.array(
    v.object({
      name: v.string(),
      clientConfig: v.object({
        caBundle: v.optional(v.string(), ''),
        service: v.optional(v.object({ namespace: v.string(), name: v.string() })),
      }),
    }),
  ),
});

/** The configuration's name follows the release's. The name of the webhook in it is always the same. */
function parseConfiguration(raw: unknown): WebhookConfiguration | undefined {
  const { metadata, webhooks } = v.parse(configurationSchema, raw);
  const client = webhooks.find(({ name }) => name === WEBHOOK_NAME)?.clientConfig;
  return (
    client && {
      name: metadata.name,
      service: client.service,
      hasCaBundle: client.caBundle !== '',
      usesCertManager: metadata.annotations?.['cert-manager.io/inject-ca-from'] !== undefined,
    }
  );
}

/** It meets the `restricted` Pod Security level, so that any namespace will do. */
const TRIAL_POD = {
  apiVersion: PODS.apiVersion,
  kind: PODS.kind,
  metadata: { generateName: 'computedomain-doctor-', labels: { [GROUP_LABEL]: 'doctor' } },
  spec: {
    automountServiceAccountToken: false,
    securityContext: { runAsNonRoot: true, seccompProfile: { type: 'RuntimeDefault' } },
    containers: [
      {
        name: 'doctor',
        image: 'never-pulled:0',
        securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: ['ALL'] } },
      },
    ],
  },
};

async function tryPod({ client, homeNamespace: namespace }: Session): Promise<Trial> {
  try {
    const admitted = await client.dryRunCreate({ resource: PODS, namespace }, TRIAL_POD);
    const claims = v.parse(v.object({ spec: podSpecSchema }), admitted).spec.resourceClaims;
    return { namespace, gotChannel: claims.some(({ name }) => name === AUTOMATIC_CLAIM), refusal: undefined };
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    return { namespace, gotChannel: false, refusal: error.message };
  }
}
