import { CLIQUES, DOMAINS } from '@compute-domains/api/names';
import { DAEMON_SETS, PODS, refTo } from '@compute-domains/kube/client/resource';
import type { Environment } from './environment.ts';
import { DRIVER_NAMESPACE, TEMPLATES } from './fixtures.ts';
import type { Owner } from './model-store.ts';

const DEPENDENTS = [CLIQUES, PODS, TEMPLATES, DAEMON_SETS, DOMAINS];

/** In the driver's namespace, it deletes an object whose owners have all gone. Any other only loses the dead references. */
export function collectGarbage({ server, sabotage }: Environment): void {
  const exists = ({ uid, kind }: Owner): boolean =>
    server.hasUID(uid) && !(sabotage === 'node-owner' && kind === 'Node');
  for (const resource of DEPENDENTS) {
    for (const object of server.list(resource)) {
      const { namespace, ownerReferences: owners = [], deletionTimestamp } = object.metadata;
      if (namespace !== DRIVER_NAMESPACE || deletionTimestamp || owners.every(({ uid }) => server.hasUID(uid)))
        continue;
      const ownerReferences = owners.filter(exists);
      if (ownerReferences.length === 0) server.remove(refTo(resource, object));
      else server.edit(refTo(resource, object), { metadata: { ownerReferences } });
    }
  }
}
