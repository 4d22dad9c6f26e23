import { type CrdFlavor, statusSchema } from '@compute-domains/api/domain';
import {
  DOMAIN_LABEL,
  DOMAINS,
  FINALIZER,
  GROUP,
  KEEP_WARM_ANNOTATION,
  PROTECT_ANNOTATION,
} from '@compute-domains/api/names';
import { CRDS, NODES } from '@compute-domains/kube/client/resource';
import { type EarlierController, setUpAs } from './earlier-controller.ts';
import { ANOTHER_DOMAIN_UID, DOMAIN, DOMAIN_UID } from './fixtures.ts';
import type { GangScript } from './gang.ts';
import type { ModelStore } from './model-store.ts';

/** How the domain is used by workload pods. */
export interface Job {
  readonly keepWarmSeconds: number;
  readonly protect: boolean;
  /** Who has made its DaemonSet, if not the controller under test. */
  readonly setUpBy?: EarlierController | undefined;
}

export interface Shape {
  readonly flavor: CrdFlavor;
  /** The clique of each node. */
  readonly nodes: readonly string[];
  readonly numNodes: number;
  /** The domain carries someone else's finalizer, as under an orchestrator. */
  readonly held: boolean;
  /** Without it both controllers act at once, as a deposed leader and its successor can for a moment. */
  readonly leaderElection: boolean;
  /** Without one, the nodes have the plugin's label from the start and there are no claims. */
  readonly job?: Job | undefined;
  /** Labelled pods that come and go beside the domain. Without any, automatic domains are off. */
  readonly gangs?: readonly GangScript[] | undefined;
}

export function isProtected({ job }: Shape): boolean {
  return job?.protect ?? true;
}

/** Fills an empty store with what a schedule starts from. */
export function createObjects({ flavor, held, numNodes, nodes, job }: Shape, server: ModelStore): void {
  const statusFields = flavor === 'extended' ? Object.keys(statusSchema.entries) : [];
  const properties = { status: { properties: Object.fromEntries(statusFields.map((field) => [field, {}])) } };
  const versions = [{ name: 'v1beta1', schema: { openAPIV3Schema: { properties } } }];
  const crd = { metadata: { name: `${DOMAINS.plural}.${GROUP}` }, spec: { versions } };
  server.write({ verb: 'create', target: { resource: CRDS }, body: crd });

  const metadata = {
    name: DOMAIN.name,
    uid: DOMAIN_UID,
    generation: 1,
    finalizers: [...(held ? ['example.com/held'] : []), ...(job?.setUpBy ? [FINALIZER] : [])],
    annotations: job && {
      [KEEP_WARM_ANNOTATION]: `${job.keepWarmSeconds}s`,
      [PROTECT_ANNOTATION]: job.protect ? undefined : 'false',
    },
  };
  const specWith = (name: string): object => ({ numNodes, channel: { resourceClaimTemplate: { name } } });
  server.write({ verb: 'create', target: DOMAIN, body: { metadata, spec: specWith('channel') } });
  if (job?.setUpBy) setUpAs(job.setUpBy, server);
  const another = { metadata: { name: 'another', uid: ANOTHER_DOMAIN_UID }, spec: job && specWith('another-channel') };
  server.write({ verb: 'create', target: DOMAIN, body: another });

  for (const number of nodes.keys()) {
    const node = { metadata: { name: `node-${number}`, labels: job ? {} : { [DOMAIN_LABEL]: DOMAIN_UID } } };
    server.write({ verb: 'create', target: { resource: NODES }, body: node });
  }
}
