/** More nodes than one machine could run daemons for: their pods and entries are real objects, written by the test. */
import { createHash } from 'node:crypto';
import {
  CLIQUE_LABEL,
  CLIQUES,
  cliqueName,
  DAEMON_CONTAINER,
  DEFAULT_MAX_NODES,
  DOMAIN_LABEL,
} from '@compute-domains/api/names';
import { PODS } from '@compute-domains/kube/client/resource';
import { type Api, inParallel } from '../harness/control-plane/api.ts';
import { DAEMON_ACCOUNT, DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';

export interface Crowd {
  readonly domainUID: string;
  readonly size: number;
  readonly nodeName: (rack: number, index: number) => string;
  readonly cliqueID: (rack: number) => string;
}

/** As on real racks, where the UUID differs and the number does not. */
export function rackCliqueID(rack: number): string {
  const hex = createHash('sha256').update(String(rack)).digest('hex');
  return `${hex.replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, '$1-$2-$3-$4-$5')}.32766`;
}

/**
 * Each rack joins NotReady and then turns Ready, as real daemons do. The cluster must have no controller manager,
 * whose DaemonSet controller would delete these pods.
 */
export async function joinCrowd(api: Api, { domainUID, size, nodeName, cliqueID }: Crowd): Promise<void> {
  const namespace = DRIVER_NAMESPACE;
  const joinRack = async (rack: number): Promise<void> => {
    const id = cliqueID(rack);
    const labels = { [DOMAIN_LABEL]: domainUID, [CLIQUE_LABEL]: id };
    const count = Math.min(DEFAULT_MAX_NODES, size - rack * DEFAULT_MAX_NODES);
    const entries = Array.from({ length: count }, (_, index) => ({
      nodeName: nodeName(rack, index),
      ipAddress: `10.${100 + (rack >> 8)}.${rack & 255}.${100 + index}`,
      cliqueID: id,
      index,
    }));
    for (const entry of entries) {
      const name = `daemon-${domainUID.slice(0, 8)}-${rack}-${entry.index}`;
      const spec = {
        nodeName: entry.nodeName,
        serviceAccountName: DAEMON_ACCOUNT,
        automountServiceAccountToken: false,
        containers: [{ name: DAEMON_CONTAINER, image: 'none' }],
      };
      await api.create({ resource: PODS, namespace }, { metadata: { name, labels }, spec });
      const status = { phase: 'Running', podIP: entry.ipAddress, conditions: [{ type: 'Ready', status: 'True' }] };
      await api.merge({ resource: PODS, namespace, name, subresource: 'status' }, { status });
    }
    const name = cliqueName(domainUID, id);
    await api.create({ resource: CLIQUES, namespace }, { metadata: { name, labels }, daemons: entries });
    const daemons = entries.map((entry) => ({ ...entry, status: 'Ready' }));
    await api.merge({ resource: CLIQUES, namespace, name }, { daemons });
  };
  await inParallel(Array(Math.ceil(size / DEFAULT_MAX_NODES)).keys(), joinRack);
}
