/** Reads the resident daemons' DaemonSet and pods. */

import { RESIDENT_LABEL } from '@compute-domains/api/names';
import { type DaemonPod, parseDaemonPod } from '@compute-domains/api/pod';
import { parseResidentDaemonSet, type ResidentDaemonSet } from '@compute-domains/api/resident';
import { DAEMON_SETS, PODS } from '@compute-domains/kube/client/resource';
import type { Session } from '../session.ts';
import { listAll, listIfAllowed, type Reader, search } from './access.ts';
import { likelyNamespaces } from './controllers.ts';
import { selectionsFor } from './fleet.ts';

/** Undefined when the user may not read wherever it might be. */
export async function findResidentDaemonSet(session: Session): Promise<ResidentDaemonSet | 'missing' | undefined> {
  const { reader, driverNamespace: namespace } = session;
  const selection = { resource: DAEMON_SETS, labelSelector: RESIDENT_LABEL, namespace };
  if (namespace) {
    const found = await listIfAllowed(reader, selection, parseResidentDaemonSet);
    return found && (found[0] ?? 'missing');
  }
  const { found, exhaustive } = await search(reader, likelyNamespaces(session), selection, parseResidentDaemonSet);
  return found[0] ?? (exhaustive ? 'missing' : undefined);
}

/** Those of the named nodes, and maybe others. Without names, all. */
export function readResidents(
  reader: Reader,
  namespace: string | undefined,
  nodeNames?: readonly string[],
): Promise<DaemonPod[] | undefined> {
  // A pod that waits for the scheduler has no node name yet.
  const fields = selectionsFor('spec.nodeName', nodeNames && [...nodeNames, ''], ['']);
  const selections = fields.map((fieldSelector) => ({
    resource: PODS,
    namespace,
    labelSelector: RESIDENT_LABEL,
    fieldSelector,
  }));
  return listAll(reader, selections, parseDaemonPod);
}
