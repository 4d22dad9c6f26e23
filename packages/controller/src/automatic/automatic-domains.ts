import { GROUP_LABEL } from '@compute-domains/api/names';
import {
  fieldEquals,
  type KubeObject,
  type ObjectRef,
  PODS,
  WEBHOOK_CONFIGURATIONS,
} from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import type { Reconciler } from '@compute-domains/kube/runtime/controller';
import type { EventRecorder } from '@compute-domains/kube/runtime/event-recorder';
import { Channel } from '@compute-domains/kube/runtime/source';
import * as v from 'valibot';
import type { Context } from '../context.ts';
import {
  type CertificateObjects,
  CertificateReconciler,
  configurationSchema,
  SECRETS,
  secretSchema,
  type Watched,
} from './certificate-reconciler.ts';
import { Lookups } from './lookups.ts';
import { type MemberPod, projectMemberPod } from './member-pod.ts';
import { AutomaticReconciler, keyOf } from './reconciler.ts';
import { WebhookServer } from './webhook-server.ts';

/**
 * The webhook and its two reconcilers. Their informers are apart from the controller's cache and nothing waits for them, so
 * a fault here, such as a missing right, cannot keep any domain from its status.
 */
export class AutomaticDomains {
  readonly #context: Context;
  readonly #lookups: Lookups;
  readonly #pods: Informer<MemberPod>;
  readonly #podChanges = new Channel(() => this.#pods.indexKeys());
  readonly #objects: CertificateObjects;
  readonly #server: WebhookServer;

  constructor(context: Context, claimApiVersion: string) {
    const { namespace, webhookName: name, webhookSecret } = context.settings;
    this.#context = context;
    this.#lookups = new Lookups(context, claimApiVersion);
    this.#server = new WebhookServer(this.#lookups, context.log);
    this.#pods = new Informer({
      ...context,
      selection: { resource: PODS, labelSelector: GROUP_LABEL },
      parse: projectMemberPod,
      indexBy: ({ metadata, domainName }) => domainName && keyOf(metadata.namespace, domainName),
      onChange: (key) => this.#podChanges.send(key),
    });
    const secret = watchOne(context, { resource: SECRETS, namespace, name: webhookSecret ?? name }, secretSchema);
    const configuration = watchOne(context, { resource: WEBHOOK_CONFIGURATIONS, name }, configurationSchema);
    this.#objects = { secret, configuration };
    secret.changes.subscribe(() => {
      const pair = secret.informer.get(secret.ref)?.data.current;
      if (pair) this.#server.use(pair);
    });
  }

  /** A replica that cannot answer the API server must stay out of the webhook's Service. */
  whyNotReady(): string | undefined {
    if (this.#server.hasCertificate || !this.#context.settings.webhookEndpoint) return undefined;
    // Only a leader issues the first certificate. When the webhook has just been enabled, the leader is an old pod that
    // cannot, and the rollout stops that pod only once this one is ready. No other replica can answer meanwhile either.
    if (this.#managesCertificate && this.#objects.secret.informer.synced) return undefined;
    return `waiting for the webhook's certificate in Secret ${this.#objects.secret.ref.name}`;
  }

  createReconcilers(events: EventRecorder): Reconciler[] {
    const inputs = { pods: this.#pods, podChanges: this.#podChanges, lookups: this.#lookups, events };
    const domains = new AutomaticReconciler(this.#context, inputs);
    return this.#managesCertificate ? [domains, new CertificateReconciler(this.#context, this.#objects)] : [domains];
  }

  async run(signal: AbortSignal): Promise<void> {
    const { webhookEndpoint } = this.#context.settings;
    const { secret, configuration } = this.#objects;
    await Promise.all([
      this.#pods.run(signal),
      webhookEndpoint && secret.informer.run(signal),
      webhookEndpoint && this.#server.run(webhookEndpoint, signal),
      this.#managesCertificate && configuration.informer.run(signal),
    ]);
  }

  get #managesCertificate(): boolean {
    const { webhookEndpoint, webhookSecret } = this.#context.settings;
    return webhookEndpoint !== undefined && webhookSecret === undefined;
  }
}

function watchOne<T extends KubeObject>(
  context: Context,
  ref: ObjectRef,
  schema: v.GenericSchema<unknown, T>,
): Watched<T> {
  // The certificate reconciler has this one key, whichever of its objects has changed.
  const key = 'webhook';
  const changes = new Channel(() => [key]);
  const informer = new Informer({
    ...context,
    selection: {
      resource: ref.resource,
      namespace: ref.namespace,
      fieldSelector: fieldEquals('metadata.name', ref.name),
    },
    parse: (raw) => v.parse(schema, raw),
    indexBy: () => key,
    onChange: () => changes.send(key),
    onSync: (fault) => {
      if (!fault) changes.send(key);
    },
  });
  return { ref, informer, changes };
}
