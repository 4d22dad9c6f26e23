import type { ComputeDomain } from '@compute-domains/api/domain';
import { isAutomatic } from '@compute-domains/api/gangs';
import { isTerminating } from '@compute-domains/api/meta';
import { GROUP_LABEL } from '@compute-domains/api/names';
import {
  fieldEquals,
  type KubeObject,
  type ObjectRef,
  PODS,
  WEBHOOK_CONFIGURATIONS,
} from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import { Controller, type Reconciler } from '@compute-domains/kube/runtime/controller';
import type { EventRecorder } from '@compute-domains/kube/runtime/event-recorder';
import { Channel } from '@compute-domains/kube/runtime/source';
import * as v from 'valibot';
import { namesOf } from '../cache/view.ts';
import type { Context } from '../context.ts';
import { checksHealth } from '../health/flags.ts';
import type { ControllerMetrics } from '../metrics.ts';
import { PlacementReconciler } from '../placement/reconciler.ts';
import {
  type CertificateObjects,
  CertificateReconciler,
  configurationSchema,
  dnsNameOf,
  registrationOf,
  SECRETS,
  secretSchema,
  type Watched,
} from './certificate-reconciler.ts';
import { faultOf, isTrusted } from './certificates.ts';
import { ClosingGate } from './closing.ts';
import { FairReader } from './fair-reader.ts';
import { Lookups } from './lookups.ts';
import { type MemberPod, projectMemberPod } from './member-pod.ts';
import { isIdle } from './plan.ts';
import { AutomaticReconciler, keyOf } from './reconciler.ts';
import { SplitGangs } from './split-gangs.ts';
import { WebhookServer } from './webhook-server.ts';

/**
 * The webhook and its reconcilers. Their informers are apart from the controller's cache and nothing waits for them, so
 * a fault here, such as a missing right, cannot keep any domain from its status.
 */
export class AutomaticDomains {
  readonly #context: Context;
  readonly #lookups: Lookups;
  readonly #pods: Informer<MemberPod>;
  readonly #podChanges = new Channel(() => this.#pods.indexKeys());
  readonly #claimApiVersion: string;
  /** By UID. */
  readonly #unplaced = new Map<string, MemberPod>();
  readonly #splits = new SplitGangs();
  readonly #objects: CertificateObjects;
  readonly #server: WebhookServer;
  readonly #reconciles: ControllerMetrics['reconciles'];

  constructor(context: Context, claimApiVersion: string, metrics: ControllerMetrics) {
    this.#reconciles = metrics.reconciles;
    const { namespace, webhookName: name, webhookSecret } = context.settings;
    this.#context = context;
    this.#claimApiVersion = claimApiVersion;
    const reader = new FairReader(context);
    const lookups = new Lookups(context, reader, claimApiVersion);
    const gate = new ClosingGate(context.clock, reader, (...domain) => !isIdle(this.#pods.byIndex(keyOf(...domain))));
    this.#lookups = lookups;
    const prefersHealthy = checksHealth(context.settings) && context.settings.preferHealthyNodes;
    this.#server = new WebhookServer(
      {
        gang: lookups.gang.bind(lookups),
        purpose: lookups.purpose.bind(lookups),
        deviceClasses: lookups.deviceClasses.bind(lookups),
        pass: gate.pass.bind(gate),
        prefersHealthy,
        rackPlacement: context.settings.rackPlacement,
      },
      context,
      metrics,
    );
    this.#pods = new Informer({
      ...context,
      selection: { resource: PODS, labelSelector: GROUP_LABEL },
      parse: projectMemberPod,
      indexBy: ({ metadata, domainName }) => domainName && keyOf(metadata.namespace, domainName),
      onChange: (key, before, after) => {
        if (before) this.#unplaced.delete(before.metadata.uid);
        if (after?.awaits) this.#unplaced.set(after.metadata.uid, after);
        this.#splits.update(before, after);
        this.#podChanges.send(key);
        const [namespace, name = ''] = key.split('/');
        const domain = context.cache.domains.informerIn().get({ namespace, name });
        if (domain && isTerminating(domain)) context.cache.memberChanges.send(domain.metadata.uid);
      },
    });
    const secret = watchOne(context, { resource: SECRETS, namespace, name: webhookSecret ?? name }, secretSchema);
    const configuration = watchOne(context, { resource: WEBHOOK_CONFIGURATIONS, name }, configurationSchema);
    this.#objects = { secret, configuration };
    secret.changes.subscribe(() => {
      const stored = secret.informer.get(secret.ref);
      // What an immutable Secret holds cannot be mended, so it must not replace the certificate that this replica has made.
      if (stored?.immutable && this.#managesCertificate) return;
      if (stored?.data.current) this.#server.use(stored.data.current);
    });
  }

  unplacedPodsOf(domain: ComputeDomain): string[] | undefined {
    if (!this.#pods.synced && isAutomatic(domain)) return undefined;
    const pods = this.#pods.byIndex(keyOf(domain.metadata.namespace, domain.metadata.name));
    return namesOf(pods.filter(({ state, nodeName }) => state === 'active' && !nodeName));
  }

  /** A replica that cannot answer the API server must stay out of the webhook's Service. */
  whyNotReady(): string | undefined {
    const { settings, clock } = this.#context;
    const { secret, configuration } = this.#objects;
    const { pair } = this.#server;
    if (!settings.webhookEndpoint) return undefined;
    if (!pair) return `waiting for the webhook's certificate in Secret ${secret.ref.name}`;
    const fault = faultOf(pair, dnsNameOf(settings), clock.date());
    if (fault) return `the webhook's certificate ${fault}`;
    if (!this.#managesCertificate) return undefined;
    if (!configuration.informer.synced) return `waiting for the first list of ${configuration.ref.resource.plural}`;
    const registration = registrationOf(configuration);
    const isRefused = registration && !isTrusted(registration.caBundle, pair);
    return isRefused ? `the webhook's certificate is not in the caBundle of ${configuration.ref.name}` : undefined;
  }

  createReconcilers(events: EventRecorder): Reconciler[] {
    const inputs = { pods: this.#pods, podChanges: this.#podChanges, lookups: this.#lookups, events };
    return [
      new AutomaticReconciler(this.#context, { ...inputs, splits: this.#splits }),
      new PlacementReconciler(this.#context, {
        ...inputs,
        unplaced: this.#unplaced,
        claimApiVersion: this.#claimApiVersion,
      }),
    ];
  }

  /** Call it before `run`, so that a busy port ends the program before it has started anything. */
  async listen(): Promise<void> {
    const { webhookEndpoint } = this.#context.settings;
    if (webhookEndpoint) await this.#server.listen(webhookEndpoint);
  }

  async run(signal: AbortSignal): Promise<void> {
    const { webhookEndpoint } = this.#context.settings;
    await Promise.all([
      this.#pods.run(signal),
      webhookEndpoint && this.#objects.secret.informer.run(signal),
      webhookEndpoint && this.#server.closeOn(signal),
      this.#managesCertificate && this.#manageCertificate(signal),
    ]);
  }

  async #manageCertificate(signal: AbortSignal): Promise<void> {
    const reconciler = new CertificateReconciler(this.#context, this.#objects, this.#server);
    const options = {
      ...this.#context,
      describeKey: () => ({ namespace: '', logFields: {} }),
      reconciles: this.#reconciles,
    };
    const controller = new Controller(reconciler, options, { signal, beforeSend: () => signal.throwIfAborted() });
    await Promise.all([this.#objects.configuration.informer.run(signal), controller.run()]);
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
