/** Reads what the analyzers declare that they need, and nothing else. */

import { DOMAINS, RACK_LABEL } from '@compute-domains/api/names';
import { UNHEALTHY_LABEL } from '@compute-domains/api/node-health';
import { fieldEquals, NODES, PODS } from '@compute-domains/kube/client/resource';
import { ANALYZERS } from '../analyzers/all.ts';
import { racksOfJob } from '../analyzers/split-over-racks.ts';
import { unseenIn } from '../documents.ts';
import { groupBy } from '../group.ts';
import { parseJobDomain } from '../state/domain.ts';
import { parseMeta } from '../state/metadata.ts';
import { parsePod } from '../state/pod.ts';
import { parseKueueWorkload, parsePodGroup, type QueueEntry } from '../state/queue.ts';
import { type Extras, type Need, nodeNamesOf, type Objects, type State } from '../state/state.ts';
import { listAll, listIfAllowed, type Reader } from './access.ts';
import { readClaimsAndDomains, readDevices, readFleet, readNodes } from './fleet.ts';
import { eventsAbout, readEvents } from './namespace.ts';
import { readResidents } from './residents.ts';

/** A loader is given every view of the subject: one, or one for each of its domains. */
type Loader = (reader: Reader, states: readonly State[]) => Promise<Extras>;

const namesIn = (states: readonly State[]): string[] => [...new Set(states.flatMap(nodeNamesOf))];
const MOST_DAEMONS_ASKED = 20;

const LOADERS: Readonly<Record<Need, Loader>> = {
  fleet: (reader) => readFleet(reader),
  async jobNodes(reader, states) {
    const [nodes, devices] = await Promise.all([
      readNodes(reader, namesIn(states)),
      readDevices(reader, namesIn(states)),
    ]);
    return { nodes, devices };
  },
  unhealthyNodes: async (reader) => ({ unhealthyNodes: await readNodes(reader, undefined, UNHEALTHY_LABEL) }),
  // Claims cannot be selected by their node, so this reads them all.
  async holders(reader, states) {
    const { claims, domains } = await readClaimsAndDomains(reader);
    const names = new Set<string | undefined>(namesIn(states));
    const users = (claims ?? []).flatMap(({ metadata: { namespace }, nodeName, pods }) =>
      names.has(nodeName)
        ? pods.map(({ name }) => ({ resource: PODS, namespace, fieldSelector: fieldEquals('metadata.name', name) }))
        : [],
    );
    return { claims, domains, pods: claims && (await listAll(reader, users, parsePod)) };
  },
  allDomains: async (reader) => ({ domains: await listIfAllowed(reader, { resource: DOMAINS }, parseJobDomain) }),
  nodeDaemon: async (reader, states) => ({ nodeDaemon: await readResidents(reader, undefined, namesIn(states)) }),
  async rackSizes(reader, states) {
    const ids = states
      .flatMap(({ domains }) => domains.flatMap(racksOfJob))
      .filter((id) => /^\w([\w.-]{0,61}\w)?$/.test(id));
    const selection = { resource: NODES, labelSelector: `${RACK_LABEL} in (${[...new Set(ids)]})`, metadataOnly: true };
    const racks = groupBy(
      (await listIfAllowed(reader, selection, parseMeta)) ?? [],
      ({ labels }) => labels?.[RACK_LABEL],
    );
    return { rackSizes: new Map([...racks].map(([id, { length }]) => [id, length])) };
  },
  async queues(reader, [state]) {
    const list = async (
      versions: string[],
      kind: string,
      parse: (raw: unknown) => QueueEntry,
    ): Promise<QueueEntry[] | undefined> => {
      const served = await Promise.all(versions.map((version) => reader.serves(version)));
      const apiVersion = versions[served.indexOf(true)];
      const resource = apiVersion && { apiVersion, kind, plural: `${kind.toLowerCase()}s` };
      return resource ? listIfAllowed(reader, { resource, namespace: state?.local.namespace }, parse) : [];
    };
    const [workloads, groups] = await Promise.all([
      list(['kueue.x-k8s.io/v1beta2', 'kueue.x-k8s.io/v1beta1'], 'Workload', parseKueueWorkload),
      list(['scheduling.volcano.sh/v1beta1'], 'PodGroup', parsePodGroup),
    ]);
    return {
      queued:
        (workloads && groups) || workloads?.length || groups?.length
          ? [...(workloads ?? []), ...(groups ?? [])]
          : undefined,
    };
  },
  async daemonEvents(reader, states) {
    const pods = states.flatMap(({ domains }) =>
      domains.flatMap(({ pods = [] }) => pods.filter(({ ready }) => !ready)),
    );
    return {
      daemonEvents: await readEvents(
        reader,
        pods.slice(0, MOST_DAEMONS_ASKED).map((pod) => eventsAbout(pod.metadata)),
      ),
    };
  },
};

/** What one loader has read may call for another: only a node's label shows that it is worth asking who holds the node. */
export async function withNeeds(
  reader: Reader,
  first: Objects,
  viewsOf: (objects: Objects) => State[],
): Promise<State[]> {
  const done = new Set<string>();
  for (let objects = first; ; ) {
    const states = viewsOf(objects);
    const wanted = new Set<string>(states.flatMap((state) => ANALYZERS.flatMap(({ needs }) => needs?.(state) || [])));
    const [need, loader] = Object.entries(LOADERS).find(([name]) => wanted.has(name) && !done.has(name)) ?? [];
    if (!need || !loader) return states;
    for (const name of need === 'fleet' ? [need, 'jobNodes', 'holders', 'allDomains'] : [need]) done.add(name);
    const read = await loader(reader, states);
    // A part that this loader does not read is not unseen.
    const { nodes, devices, claims, queued } = { nodes: true, devices: true, claims: true, queued: true, ...read };
    const unseen = [...objects.unseen, ...unseenIn({ nodes, devices, otherClaims: claims, queues: queued })];
    objects = { ...objects, extras: { ...objects.extras, ...read }, unseen };
  }
}
