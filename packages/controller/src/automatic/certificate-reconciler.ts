import { metaSchema } from '@compute-domains/api/meta';
import { WEBHOOK_NAME } from '@compute-domains/api/names';
import { describeRef, type KubeObject, type ObjectRef, type Resource } from '@compute-domains/kube/client/resource';
import { type PatchOperation, pointer } from '@compute-domains/kube/client/write';
import type { Informer } from '@compute-domains/kube/informer/informer';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import * as v from 'valibot';
import type { Context } from '../context.ts';
import { Executor, type Step } from '../executor.ts';
import {
  base64Text,
  bundleOf,
  type CertificateFacts,
  type Certificates,
  type KeyPair,
  planCertificates,
  rotate,
  secretDataOf,
  secretDataSchema,
} from './certificates.ts';

export const SECRETS: Resource = { apiVersion: 'v1', kind: 'Secret', plural: 'secrets' };

export const secretSchema = v.object({ metadata: metaSchema, data: secretDataSchema });
export type WebhookSecret = v.InferOutput<typeof secretSchema>;

export const configurationSchema = v.object({
  metadata: metaSchema,
  webhooks: v.optional(
    v.array(v.object({ name: v.string(), clientConfig: v.object({ caBundle: v.optional(base64Text, '') }) })),
    [],
  ),
});
export type WebhookConfiguration = v.InferOutput<typeof configurationSchema>;

/** One object, by its name. */
export interface Watched<T extends KubeObject> {
  readonly ref: ObjectRef;
  readonly informer: Informer<T>;
  readonly changes: Source;
}

export interface CertificateObjects {
  readonly secret: Watched<WebhookSecret>;
  readonly configuration: Watched<WebhookConfiguration>;
}

/** Expiry follows the wall clock, which can be stepped while a timer runs. */
const LONGEST_WAIT_MS = 60_000;

/** Keeps a valid certificate in the webhook's Secret, and the API server trusting it. The chart creates both objects. */
export class CertificateReconciler implements Reconciler {
  readonly name = 'certificate';
  readonly workers = 1;
  readonly watches: readonly Source[];
  readonly #context: Context;
  readonly #objects: CertificateObjects;
  readonly #executor: Executor;

  constructor(context: Context, objects: CertificateObjects) {
    const { secret, configuration } = objects;
    this.#context = context;
    this.#objects = objects;
    this.#executor = new Executor(context, ({ resource }) => (resource === SECRETS ? secret : configuration).informer);
    this.watches = [secret.changes, configuration.changes];
  }

  async reconcile(request: Request): Promise<Result> {
    const { clock, settings } = this.#context;
    const { secret, configuration } = this.#objects;
    if (!secret.informer.synced || !configuration.informer.synced) return {};
    const stored = secret.informer.get(secret.ref);
    const webhooks = configuration.informer.get(configuration.ref)?.webhooks ?? [];
    const index = webhooks.findIndex(({ name }) => name === WEBHOOK_NAME);
    if (!stored || index < 0) {
      request.log.warn(`waiting for ${describeRef((stored ? configuration : secret).ref)}, which the chart creates`);
      return {};
    }

    const facts: CertificateFacts = {
      stored: stored.data,
      caBundle: webhooks[index]?.clientConfig.caBundle ?? '',
      dnsName: `${configuration.ref.name}.${settings.namespace}.svc`,
      lifetimeMs: settings.webhookCertLifetimeMs,
      now: clock.date(),
    };
    const plan = planCertificates(facts);
    if (plan.action === 'wait') return { requeueAfterMs: Math.min(plan.ms, LONGEST_WAIT_MS) };
    const step =
      plan.action === 'publish'
        ? publish(configuration.ref, index, stored.data)
        : store(secret.ref, stored, await renew(plan.action, facts));
    return { requeueAfterMs: await this.#executor.run(step, request) };
  }
}

async function renew(action: 'issue' | 'rotate', facts: CertificateFacts): Promise<Certificates> {
  // The library is large and needed a few times a year, so it is loaded only now.
  const { issueCertificate } = await import('./issue-certificate.ts');
  const issue = (): Promise<KeyPair> => issueCertificate(facts.dnsName, facts.now, facts.lifetimeMs);
  if (action === 'rotate') return rotate(facts, await issue());
  return { previous: undefined, current: await issue(), next: await issue() };
}

function store(subject: ObjectRef, { metadata: { resourceVersion } }: WebhookSecret, certificates: Certificates): Step {
  const body = { metadata: { resourceVersion }, data: secretDataOf(certificates) };
  return {
    action: 'renew the certificates in',
    isNotable: true,
    subject,
    write: { verb: 'merge', target: subject, body },
  };
}

function publish(subject: ObjectRef, index: number, certificates: Certificates): Step {
  const caBundle = Buffer.from(bundleOf(certificates)).toString('base64');
  const body: PatchOperation[] = [
    { op: 'test', path: pointer('webhooks', index, 'name'), value: WEBHOOK_NAME },
    { op: 'add', path: pointer('webhooks', index, 'clientConfig', 'caBundle'), value: caBundle },
  ];
  return { action: 'set the caBundle of', content: caBundle, subject, write: { verb: 'patch', target: subject, body } };
}
