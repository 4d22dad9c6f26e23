/** What matters of a controller that knows nothing of hints: NVIDIA's, or this project's first release. */
import { CLIQUES_GATE } from '@compute-domains/api/gates';
import { DAEMON_CONTAINER, DOMAIN_LABEL, FINALIZER, TEMPLATE_HASH_ANNOTATION } from '@compute-domains/api/names';
import { NODES, type ObjectRef, refTo } from '@compute-domains/kube/client/resource';
import { CHILDREN, DAEMON_SET, DOMAIN, DOMAIN_UID, daemonPodsIn, MAX_NODES, ownedIn } from './fixtures.ts';
import type { ModelStore } from './model-store.ts';

export type EarlierController = 'nvidia' | 'release';

/** It makes a DaemonSet that follows only the plugin's label. The release also gives an idle one that shape. */
export function setUpAs(controller: EarlierController, server: ModelStore): void {
  const labels = { [DOMAIN_LABEL]: DOMAIN_UID };
  const isRelease = controller === 'release';
  const env = [
    { name: 'MAX_NODES_PER_IMEX_DOMAIN', value: String(MAX_NODES) },
    { name: 'FEATURE_GATES', value: `${CLIQUES_GATE}=true,` },
    ...(isRelease ? [{ name: 'DNS_NAME_FORMAT', value: 'plain' }] : []),
  ];
  const template = { spec: { nodeSelector: labels, containers: [{ name: DAEMON_CONTAINER, env }] } };
  const annotations = isRelease ? { [TEMPLATE_HASH_ANNOTATION]: 'of-the-release' } : undefined;
  const spec = { updateStrategy: { type: isRelease ? 'OnDelete' : 'RollingUpdate' }, template };
  const metadata = { name: DAEMON_SET.name, labels, annotations, finalizers: [FINALIZER] };
  if (!server.get(DAEMON_SET)) server.write({ verb: 'create', target: DAEMON_SET, body: { metadata, spec } });
  else if (isRelease && daemonPodsIn(server).length === 0) {
    server.write({ verb: 'update', target: DAEMON_SET, body: { metadata: { annotations }, spec } });
  }
}

/** It removes all that it knows of, and so leaves the hints. */
export function tearDownAsEarlierController(server: ModelStore): void {
  const removeForGood = (ref: ObjectRef): void => {
    server.remove(ref);
    const finalizers = server.get(ref)?.metadata.finalizers?.filter((finalizer) => finalizer !== FINALIZER);
    if (finalizers) server.edit(ref, { metadata: { finalizers } });
  };
  server.remove(DOMAIN);
  for (const node of ownedIn(server, NODES)) {
    server.edit(refTo(NODES, node), { metadata: { labels: { [DOMAIN_LABEL]: null } } });
  }
  for (const kind of CHILDREN.keys()) for (const child of ownedIn(server, kind)) removeForGood(refTo(kind, child));
  removeForGood(DOMAIN);
}
