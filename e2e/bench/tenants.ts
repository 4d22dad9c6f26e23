import { setTimeout as pause } from 'node:timers/promises';
import { DOMAINS, GANG_ANNOTATION, GROUP_LABEL } from '@compute-domains/api/names';
import { PODS } from '@compute-domains/kube/client/resource';
import type { V1Pod } from '@kubernetes/client-node';
import { type Api, inParallel, NAMESPACES, SERVICE_ACCOUNTS } from '../harness/control-plane/api.ts';
import type { ControlPlane } from '../harness/control-plane/control-plane.ts';
import { Dra } from '../harness/control-plane/dra.ts';
import { ControllerProcess } from '../harness/processes/controller-process.ts';
import { footprintOf, sinceBoot } from '../harness/processes/proc.ts';
import { median } from '../harness/statistics.ts';
import { until } from '../harness/wait.ts';
import { AUTOMATIC_VALUES, WebhookService } from '../harness/webhook-service.ts';
import { startContender } from './contender.ts';
import type { Sample, Suite } from './suite.ts';

const BUSY = { resource: PODS, namespace: 'default' };
const OTHERS = Array.from({ length: 8 }, (_, number) => `tenant-${number}`);
const PATIENCE = { timeoutMs: 600_000, intervalMs: 500 };
const PROBE_INTERVAL_MS = 250;

function gatedPod(name: string, gang: string, spec: object = {}): object {
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name, labels: { [GROUP_LABEL]: 'nvl' }, annotations: { [GANG_ANNOTATION]: gang } },
    spec: {
      containers: [{ name: 'worker', image: 'worker' }],
      schedulingGates: [{ name: 'example.com/queue' }],
      ...spec,
    },
  };
}

function numbered(prefix: string, count: number): string[] {
  return Array.from({ length: count }, (_, number) => `${prefix}-${number}`);
}

/** Times one probe after another, each in the next of the other namespaces, until the load has ended. */
async function probeDuring(load: Promise<unknown>, probe: (namespace: string) => Promise<unknown>): Promise<number[]> {
  const [seconds, ended] = [[] as number[], load.then(() => true)];
  do {
    const startedAt = sinceBoot();
    await probe(OTHERS[seconds.length % OTHERS.length] ?? '');
    seconds.push((sinceBoot() - startedAt) / 1000);
  } while (!(await Promise.race([ended, pause(PROBE_INTERVAL_MS)])));
  return seconds;
}

async function besideManyClaims({ client }: Api): Promise<Sample> {
  const admit = (namespace: string, name: string, claims: number): Promise<unknown> => {
    const resourceClaims = numbered(name, claims).map((each) => ({ name: each, resourceClaimName: each }));
    return client.dryRunCreate({ resource: PODS, namespace }, gatedPod(name, 'claims', { resourceClaims }));
  };
  const load = inParallel(numbered('pod', 500), (name) => admit(BUSY.namespace, name, 8).catch(() => {}), 250);
  let [probes, refused] = [0, 0];
  const seconds = await probeDuring(load, (namespace) =>
    admit(namespace, `probe-${probes++}`, 1).catch(() => refused++),
  );
  return {
    "Another tenant's admission beside 500 pods with 8 claims, median (s)": median(seconds),
    "Another tenant's admission beside 500 pods with 8 claims, longest (s)": Math.max(...seconds),
    "Other tenants' pods refused": refused,
  };
}

async function besideEndingJobs(api: Api, dra: Dra, controller: ControllerProcess): Promise<Sample> {
  const jobs = numbered('small', 24);
  await inParallel(numbered('queued', 5000), (name) => api.create(BUSY, gatedPod(name, 'queued')));
  await inParallel(jobs, (name) => api.create(BUSY, gatedPod(name, name)));
  const count = async (resource: Dra['claims']): Promise<number> =>
    (await api.list({ resource, namespace: BUSY.namespace, metadataOnly: true })).length;
  await until('a claim for each pod', async () => (await count(dra.claims)) >= 5024, { ...PATIENCE, intervalMs: 3000 });
  const pages = async (resource: string): Promise<number> =>
    Number(new RegExp(`verb="list",resource="${resource}",code="200"} (\\d+)`).exec(await controller.metrics())?.[1]);
  const before = [await pages('pods'), await pages('resourceclaims')] as const;

  await inParallel(jobs, (name) => api.delete({ ...BUSY, name }));
  const load = until('the domains to go', async () => (await count(DOMAINS)) === 1, PATIENCE);
  let probes = 0;
  const seconds = await probeDuring(load, async (namespace) => {
    const gang = `new-${probes++}`;
    const pod = (await api.create({ resource: PODS, namespace }, gatedPod(gang, gang))) as V1Pod;
    const template = {
      resource: dra.templates,
      namespace,
      name: pod.spec?.resourceClaims?.[0]?.resourceClaimTemplateName ?? '',
    };
    await until('its template', () => api.get(template), { intervalMs: 20 });
  });
  return {
    "Another tenant's new job while 24 end beside 5,000 gated pods, median (s)": median(seconds),
    "Another tenant's new job while 24 end beside 5,000 gated pods, longest (s)": Math.max(...seconds),
    'Pages of pods listed for those 24 jobs': (await pages('pods')) - before[0],
    'Pages of claims listed for those 24 jobs': (await pages('resourceclaims')) - before[1],
  };
}

async function startController(plane: ControlPlane, service: WebhookService): Promise<ControllerProcess> {
  const env = { ...service.addReplica(), AUTOMATIC_DOMAINS_LINGER: '1s' };
  const controller = await ControllerProcess.start(plane, { name: 'controller', server: plane.server, env });
  await controller.untilReady();
  await service.untilServing();
  return controller;
}

async function peakAtStart(plane: ControlPlane, service: WebhookService): Promise<number> {
  const controller = await startController(plane, service);
  const isWatchingPods = async (): Promise<boolean> =>
    /verb="watch",resource="pods",code="200"} 3/.test(await controller.metrics());
  await until('the lists of daemon pods and labelled pods', isWatchingPods, PATIENCE);
  const { peakRssMiB } = footprintOf(controller.pid);
  await controller.stop();
  return peakRssMiB;
}

async function besideLargePods(plane: ControlPlane, service: WebhookService): Promise<Sample> {
  const alone = await peakAtStart(plane, service);
  const controller = await startController(plane, service);
  const containers = [{ name: 'worker', image: 'worker', args: ['x'.repeat(900_000)] }];
  const names = numbered('large', 250);
  await inParallel(names, (name) => plane.api.create(BUSY, gatedPod(name, 'large', { containers })), 2);
  await controller.stop();
  const beside = await peakAtStart(plane, service);
  await inParallel(names, (name) => plane.api.delete({ ...BUSY, name }), 2);
  return {
    "The controller's peak memory at its start (MiB)": alone,
    "The controller's peak memory at its start beside 250 labelled pods of 900 kB (MiB)": beside,
  };
}

/** What one namespace's labelled pods cost the controller and the other namespaces. */
export const tenants: Suite = {
  compares: false,
  start: (name) => startContender(name, { controllerManager: true, chartValues: AUTOMATIC_VALUES }),
  async run({ ours, record }): Promise<void> {
    const { plane } = ours;
    const [service, dra] = [await WebhookService.start(plane), await Dra.discover(plane.api)];
    if (!dra) throw new Error('labelled pods need the API resource.k8s.io');
    await inParallel(OTHERS, async (name) => {
      await plane.api.create({ resource: NAMESPACES }, { metadata: { name } });
      await until('its account', () => plane.api.get({ resource: SERVICE_ACCOUNTS, namespace: name, name: 'default' }));
    });
    record(ours, await besideLargePods(plane, service));
    const controller = await startController(plane, service);
    record(ours, await besideManyClaims(plane.api));
    record(ours, await besideEndingJobs(plane.api, dra, controller));
    await controller.stop();
    service.close();
  },
};
