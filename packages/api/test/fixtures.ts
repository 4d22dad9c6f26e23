import type { Clique, Entry } from '../src/clique.ts';
import { CLIQUE_LABEL, DOMAIN_LABEL } from '../src/names.ts';
import type { DaemonPod } from '../src/pod.ts';

export const DOMAIN_UID = 'domain-uid';
export const CLIQUE_ID = 'cluster.1';

/** Caches hand the same objects to every pass, so a plan that changed its input would throw here. */
export function frozen<T>(value: T): T {
  if (typeof value === 'object' && value !== null) Object.values(Object.freeze(value)).forEach(frozen);
  return value;
}

/** The Ready entry of node n. */
export function entry(n: number, changes: Partial<Entry> = {}): Entry {
  const address = { nodeName: `node-${n}`, ipAddress: `10.0.0.${n}`, cliqueID: CLIQUE_ID };
  return frozen({ ...address, index: n, status: 'Ready', ...changes });
}

/** Owned by the pods of its entries' nodes, unless others are given. */
export function clique(daemons: Entry[], owners: string[] = daemons.map((e) => `pod-of-${e.nodeName}`)): Clique {
  const cliqueID = daemons[0]?.cliqueID ?? CLIQUE_ID;
  const metadata = {
    name: `${DOMAIN_UID}.${cliqueID}`,
    namespace: 'driver',
    uid: 'clique-uid',
    resourceVersion: '7',
    labels: { [DOMAIN_LABEL]: DOMAIN_UID, [CLIQUE_LABEL]: cliqueID },
    ownerReferences: owners.map((uid) => ({ uid })),
  };
  return frozen({ metadata, daemons });
}

/** The Ready daemon pod of node n. */
export function pod(n: number, changes: Partial<DaemonPod> = {}, uid = `pod-of-node-${n}`): DaemonPod {
  return frozen({
    metadata: { name: uid, namespace: 'driver', uid, resourceVersion: '1' },
    domainUID: DOMAIN_UID,
    nodeName: `node-${n}`,
    ip: `10.0.0.${n}`,
    cliqueID: CLIQUE_ID,
    ready: true,
    terminating: false,
    ownerless: false,
    finished: false,
    container: 'ready',
    lastChange: '0/',
    blocked: undefined,
    ...changes,
  });
}

/** The Ready resident daemon of node n, while it serves the domain. */
export function resident(n: number, changes: Partial<DaemonPod> = {}, uid?: string): DaemonPod {
  return pod(n, { resident: true, scheduled: true, ...changes }, uid);
}
