import { crdFlavor } from '@compute-domains/api/domain';
import { CLIQUES, DOMAIN_LABEL, DOMAINS, GROUP } from '@compute-domains/api/names';
import { hasCode } from '@compute-domains/kube/client/api-error';
import { CRDS, NODES, type Resource } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import type { CrdState, Installation } from '../report/diagnosis.ts';
import type { Session } from '../session.ts';
import { claimResource, ifAllowed, listIfAllowed } from './access.ts';
import { readControllers } from './controllers.ts';
import { parseMeta } from './objects.ts';

export async function readInstallation(session: Session): Promise<Installation> {
  const { client } = session;
  const [domainCrd, cliqueCrd, deviceClasses, controllers, nodes] = await Promise.all([
    readCrd(session, DOMAINS, crdFlavor),
    readCrd(session, CLIQUES, cliqueCrdFlavor),
    readDeviceClasses(session),
    readControllers(session, []),
    listIfAllowed(client, { resource: NODES, labelSelector: DOMAIN_LABEL, metadataOnly: true }, parseMeta),
  ]);
  // Domains are read after nodes. In the other order, a domain created between the two reads would be missing, and its
  // node labels would look stale.
  const domains = await listIfAllowed(client, { resource: DOMAINS, metadataOnly: true }, parseMeta);
  return {
    domainCrd,
    cliqueCrd,
    deviceClasses,
    controllers,
    labelledNodes: nodes?.map(({ name, labels }) => ({ name, domainUID: labels?.[DOMAIN_LABEL] ?? '' })),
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

async function readDeviceClasses({ client }: Session): Promise<Installation['deviceClasses']> {
  const resource = await claimResource(client, 'DeviceClass', 'deviceclasses');
  if (!resource) return 'unserved';
  return (await listIfAllowed(client, { resource, metadataOnly: true }, parseMeta))?.map(({ name }) => name);
}
