/** What the scenarios of automatic domains share. */
import { type ComputeDomain, parseDomain } from '@compute-domains/api/domain';
import { DOMAINS, GROUP_LABEL, RESIDENT_LABEL } from '@compute-domains/api/names';
import type { V1Pod } from '@kubernetes/client-node';
import { onTestFinished } from 'vitest';
import { WebhookService } from './webhook-service.ts';
import type { World } from './world.ts';

interface Manifest {
  readonly metadata: object;
  readonly spec: object;
}

/** Starts a controller, and waits until the API server reaches its webhook. */
export async function serve(
  world: World,
  env: Readonly<Record<string, string>> = {},
): Promise<{ service: WebhookService; controller: World['controllers'][number] }> {
  const service = await WebhookService.start(world.plane);
  onTestFinished(() => service.close());
  const controller = await world.startController({ env: { ...service.addReplica(), ...env } });
  await service.untilServing();
  return { service, controller };
}

/** Behind a scheduling gate, so that it takes no node. */
export function template(labels: object, spec: object = {}): Manifest {
  const schedulingGates = [{ name: 'kueue.x-k8s.io/admission' }];
  return {
    metadata: { labels: { [GROUP_LABEL]: 'nvl', ...labels } },
    spec: { containers: [{ name: 'worker', image: 'worker' }], schedulingGates, ...spec },
  };
}

export function named(name: string, pod: Manifest): Manifest {
  return { ...pod, metadata: { ...pod.metadata, name } };
}

export function domainOf(pod: V1Pod): string | undefined {
  return pod.spec?.resourceClaims?.at(-1)?.resourceClaimTemplateName;
}

export async function domains(world: World): Promise<ComputeDomain[]> {
  return (await world.api.list({ resource: DOMAINS, labelSelector: `!${RESIDENT_LABEL}` })).map(parseDomain);
}

export function dryRun(world: World, pod: object): ReturnType<World['plane']['kubectl']> {
  const manifest = JSON.stringify({ apiVersion: 'v1', kind: 'Pod', ...pod });
  return world.plane.kubectl(['create', '--dry-run=server', '-o', 'json', '-f', '-'], manifest);
}
