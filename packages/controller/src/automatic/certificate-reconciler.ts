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
  isTrusted,
  type KeyPair,
  planCertificates,
  remainingMs,
  rotate,
  secretDataOf,
  secretDataSchema,
  sharedBundleWith,
} from './certificates.ts';
import type { WebhookServer } from './webhook-server.ts';

export const SECRETS: Resource = { apiVersion: 'v1', kind: 'Secret', plural: 'secrets' };

export const secretSchema = v.object({
  metadata: metaSchema,
  data: secretDataSchema,
  immutable: v.optional(v.boolean()),
});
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

/** The name under which the API server calls the webhook. */
export function dnsNameOf({ webhookName, namespace }: Context['settings']): string {
  return `${webhookName}.${namespace}.svc`;
}

/** Our webhook within its configuration. */
export interface Registration {
  readonly ref: ObjectRef;
  readonly resourceVersion: string;
  readonly index: number;
  readonly caBundle: string;
}

export function registrationOf({ ref, informer }: Watched<WebhookConfiguration>): Registration | undefined {
  const configuration = informer.get(ref);
  const index = configuration?.webhooks.findIndex(({ name }) => name === WEBHOOK_NAME) ?? -1;
  const caBundle = configuration?.webhooks[index]?.clientConfig.caBundle;
  if (!configuration || caBundle === undefined) return undefined;
  return { ref, resourceVersion: configuration.metadata.resourceVersion, index, caBundle };
}

/**
 * Keeps a valid certificate in the webhook's Secret, and the API server trusting it. The chart creates both objects.
 *
 * It runs on every replica, and guards each write with a resourceVersion. A replica is not ready without a certificate, and a
 * rollout keeps the old leader until one is ready. That leader may have the webhook turned off, and would never issue one.
 */
export class CertificateReconciler implements Reconciler {
  readonly name = 'certificate';
  readonly workers = 1;
  readonly watches: readonly Source[];
  readonly #context: Context;
  readonly #objects: CertificateObjects;
  readonly #server: Pick<WebhookServer, 'pair' | 'use'>;
  readonly #executor: Executor;
  #lastComplaint: string | undefined;

  constructor(context: Context, objects: CertificateObjects, server: Pick<WebhookServer, 'pair' | 'use'>) {
    const { secret, configuration } = objects;
    this.#context = context;
    this.#objects = objects;
    this.#server = server;
    this.#executor = new Executor(context, ({ resource }) => (resource === SECRETS ? secret : configuration).informer);
    this.watches = [secret.changes, configuration.changes];
  }

  async reconcile(request: Request): Promise<Result> {
    const { secret, configuration } = this.#objects;
    if (!secret.informer.synced || !configuration.informer.synced) return {};
    const registration = registrationOf(configuration);
    if (!registration)
      return this.#complain(`waiting for ${describeRef(configuration.ref)}, which the chart creates`, request);
    // Another replica may have published certificates that our watch has yet to show, and those must not be withdrawn.
    await secret.informer.refresh(secret.ref, request.call);
    const stored = secret.informer.get(secret.ref);
    if (!stored || stored.immutable) return this.#goWithoutSecret(registration, request);
    this.#lastComplaint = undefined;

    const facts = { ...this.#circumstances(), stored: stored.data, caBundle: registration.caBundle };
    const plan = planCertificates(facts);
    if (plan.action === 'wait') return { requeueAfterMs: Math.min(plan.ms, LONGEST_WAIT_MS) };
    const step =
      plan.action === 'publish'
        ? publish(registration, bundleOf(stored.data))
        : store(secret.ref, stored, await renew(plan.action, facts));
    return { requeueAfterMs: await this.#executor.run(step, request) };
  }

  /** The right to create a Secret would also yield the token of any account in the namespace, so the controller has none. */
  async #goWithoutSecret(registration: Registration, request: Request): Promise<Result> {
    const secret = describeRef(this.#objects.secret.ref);
    this.#complain(
      `${secret} is missing or immutable, so each replica keeps a certificate of its own until the chart restores it`,
      request,
    );
    const circumstances = this.#circumstances();
    const { dnsName, now, lifetimeMs } = circumstances;
    const { pair: inUse } = this.#server;
    const pair = inUse && remainingMs(inUse, dnsName, now) > lifetimeMs / 3 ? inUse : await issue(circumstances);
    if (!isTrusted(registration.caBundle, pair)) {
      const heldForMs = await this.#executor.run(
        publish(registration, sharedBundleWith(registration.caBundle, pair)),
        request,
      );
      if (heldForMs > 0) return { requeueAfterMs: heldForMs };
    }
    this.#server.use(pair);
    return { requeueAfterMs: Math.min(lifetimeMs / 6, LONGEST_WAIT_MS) };
  }

  #circumstances(): Circumstances {
    const { clock, settings } = this.#context;
    return { dnsName: dnsNameOf(settings), lifetimeMs: settings.webhookCertLifetimeMs, now: clock.date() };
  }

  #complain(message: string, { log }: Request): Result {
    if (message !== this.#lastComplaint) log.warn(message);
    this.#lastComplaint = message;
    return {};
  }
}

type Circumstances = Pick<CertificateFacts, 'dnsName' | 'lifetimeMs' | 'now'>;

async function issue({ dnsName, now, lifetimeMs }: Circumstances): Promise<KeyPair> {
  // The library is large and needed a few times a year, so it is loaded only now.
  const { issueCertificate } = await import('./issue-certificate.ts');
  return issueCertificate(dnsName, now, lifetimeMs);
}

async function renew(action: 'issue' | 'rotate', facts: CertificateFacts): Promise<Certificates> {
  if (action === 'rotate') return rotate(facts, await issue(facts));
  return { previous: undefined, current: await issue(facts), next: await issue(facts) };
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

function publish({ ref: subject, resourceVersion, index }: Registration, bundle: string): Step {
  const caBundle = Buffer.from(bundle).toString('base64');
  const body: PatchOperation[] = [
    { op: 'test', path: pointer('metadata', 'resourceVersion'), value: resourceVersion },
    { op: 'add', path: pointer('webhooks', index, 'clientConfig', 'caBundle'), value: caBundle },
  ];
  return { action: 'set the caBundle of', content: caBundle, subject, write: { verb: 'patch', target: subject, body } };
}
