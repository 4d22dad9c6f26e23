import { CLIQUES, PEER_SETTINGS_ANNOTATION } from '@compute-domains/api/names';
import { NODES, PODS } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { Stored } from './model-store.ts';

/** A safeguard that is taken out, to show that the simulation notices. The model does it, not the product. */
export type Sabotage =
  | 'claim-guard'
  | 'repair-guard'
  | 'entry-guard'
  | 'report-guard'
  | 'unlabel-guard'
  | 'live-read'
  | 'takeover-read'
  | 'claim-read'
  | 'gang-read'
  | 'wake-guard'
  | 'yielding-affinity'
  | 'node-read'
  | 'status-wait'
  | 'wipe'
  | 'deletion-guard'
  | 'node-owner'
  | 'eviction-policy'
  | 'peer-settings'
  | 'relist'
  | 'monotonic-clock';

/** The lanes whose lists come back without news. */
export const SKIPPED_READS: Partial<Record<Sabotage, string>> = {
  'live-read': 'pod-reads',
  'takeover-read': 'status-reads',
  'claim-read': 'claim-lists',
  'gang-read': 'gang-lists',
};

const GUARDED_WRITES: Partial<Record<Sabotage, string>> = {
  'claim-guard': `update ${CLIQUES.plural}`,
  'entry-guard': `patch ${CLIQUES.plural}`,
  'report-guard': `patch ${CLIQUES.plural}`,
  'repair-guard': `merge ${CLIQUES.plural}`,
  'unlabel-guard': `patch ${NODES.plural}`,
  'wake-guard': `patch ${PODS.plural}`,
  'deletion-guard': `delete ${PODS.plural}`,
};

/** Takes the resourceVersion, the tests or the peers' settings out of the writes that the sabotage is about. */
export function sabotaged(write: Write, sabotage: Sabotage | undefined): Write {
  if (sabotage === 'peer-settings') return JSON.parse(JSON.stringify(write).replace(PEER_SETTINGS_ANNOTATION, 'other'));
  if (!sabotage || GUARDED_WRITES[sabotage] !== `${write.verb} ${write.target.resource.plural}`) return write;
  const fields = sabotage === 'report-guard' ? /\/(status|message|joinedAt)$/ : /./;
  if (write.verb === 'patch')
    return { ...write, body: write.body.filter(({ op, path }) => op !== 'test' || !fields.test(path)) };
  if (write.verb === 'delete') return { ...write, body: { preconditions: { uid: write.body.preconditions.uid } } };
  if (write.verb !== 'update' && write.verb !== 'merge') return write;
  const { metadata } = write.body as Stored;
  return { ...write, body: { ...write.body, metadata: { ...metadata, resourceVersion: undefined } } };
}
