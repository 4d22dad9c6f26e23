import { isDevice } from '@compute-domains/api/devices';
import { crdFlavor, findCondition, parseDomain } from '@compute-domains/api/domain';
import { parseDeviceClass } from '@compute-domains/api/gpus';
import { CLIQUES, DOMAINS, GROUP } from '@compute-domains/api/names';
import { type Placement, parsePlacement } from '@compute-domains/api/placement';
import { hasCode } from '@compute-domains/kube/client/api-error';
import { CRDS, DAEMON_SETS, type Resource } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import type { Session } from '../session.ts';
import { templateOfContainers } from '../state/controllers.ts';
import type { CrdState, Installation } from '../state/installation.ts';
import { draResource, ifAllowed, listDra, listIfAllowed } from './access.ts';
import { readControllers } from './controllers.ts';
import { readDevices, readNodes } from './fleet.ts';
import { findResidentDaemonSet, readResidents } from './residents.ts';
import { readWebhook } from './webhook.ts';

export async function readInstallation(session: Session): Promise<Installation> {
  const { client } = session;
  const [domainCrd, cliqueCrd, deviceClasses, controllers, nodes, pluginPlacements, webhook] = await Promise.all([
    readCrd(session, DOMAINS, crdFlavor),
    readCrd(session, CLIQUES, cliqueCrdFlavor),
    listDra(client, 'DeviceClass', {}, parseDeviceClass),
    readControllers(session, []),
    readNodes(client),
    listIfAllowed(client, { resource: DAEMON_SETS }, parsePluginPlacement),
    readWebhook(session),
  ]);
  // Domains are read after nodes. In the other order, a domain created between the two reads would be missing, and its
  // node labels would look stale.
  const residentDaemonSet = await findResidentDaemonSet(session);
  const [domains, devices, residents] = await Promise.all([
    listIfAllowed(client, { resource: DOMAINS }, (raw) => {
      const { metadata, status } = parseDomain(raw);
      return { uid: metadata.uid, hostManaged: findCondition(status, 'Ready')?.reason === 'HostManaged' };
    }),
    readDevices(client),
    typeof residentDaemonSet === 'object' ? readResidents(client, residentDaemonSet.metadata.namespace) : undefined,
  ]);
  const published = [...(devices ?? [])].map(([node, all]) => {
    const types = (['channel', 'daemon'] as const).filter((type) => all.some((device) => isDevice(type, device)));
    return [node, new Set(types)] as const;
  });
  return {
    domainCrd,
    cliqueCrd,
    deviceClasses: (await draResource(client, 'DeviceClass')) ? deviceClasses?.map(({ name }) => name) : 'unserved',
    controllers,
    nodes: nodes && [...nodes.values()],
    devices: devices && new Map(published.filter(([, types]) => types.size > 0)),
    pluginPlacements,
    webhook,
    residentDaemonSet,
    residents,
    hasHostManagedDomain: domains?.some(({ hostManaged }) => hostManaged) ?? false,
    domainUIDs: domains && new Set(domains.map(({ uid }) => uid)),
  };
}

async function readCrd(
  { client, homeNamespace }: Session,
  resource: Resource,
  flavorOf: (raw: unknown) => CrdState,
): Promise<CrdState> {
  const read = async (): Promise<CrdState> => {
    const raw = await client.get({ resource: CRDS, name: `${resource.plural}.${GROUP}` });
    return raw === undefined ? 'missing' : flavorOf(raw);
  };
  const state = await ifAllowed(read());
  if (state) return state;
  // A tenant may not read a CRD, but learns from their own namespace whether the kind is served.
  try {
    await ifAllowed(client.list({ resource, namespace: homeNamespace, metadataOnly: true }, () => undefined));
    return 'unreadable';
  } catch (error) {
    if (hasCode(error, 404)) return 'missing';
    throw error;
  }
}

const explainedEntries = v.object({
  properties: v.object({
    daemons: v.object({ items: v.object({ properties: v.object({ reason: v.object({}) }) }) }),
  }),
});
const versionsSchema = v.object({
  spec: v.object({ versions: v.array(v.object({ schema: v.optional(v.object({ openAPIV3Schema: v.unknown() })) })) }),
});

function cliqueCrdFlavor(raw: unknown): CrdState {
  const { versions } = v.parse(versionsSchema, raw).spec;
  return versions.some(({ schema }) => v.is(explainedEntries, schema?.openAPIV3Schema)) ? 'extended' : 'stock';
}

const daemonSetSchema = v.object({ spec: v.object({ template: templateOfContainers }) });

/** Where NVIDIA's kubelet plugin is meant to run. It is known by its command, which every chart of it has. */
function parsePluginPlacement(raw: unknown): Placement | undefined {
  const { spec } = v.parse(daemonSetSchema, raw).spec.template;
  const line = spec.containers.flatMap(({ command, args }) => [...command, ...args]);
  return line.some((word) => word.includes('compute-domain-kubelet-plugin')) ? parsePlacement(spec) : undefined;
}
