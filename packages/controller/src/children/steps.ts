import { DOMAIN_LABEL, FINALIZER } from '@compute-domains/api/names';
import { type KubeObject, NODES, type ObjectRef, type Resource, refTo } from '@compute-domains/kube/client/resource';
import { pointer, type Write } from '@compute-domains/kube/client/write';
import type { MetadataOnly } from '../cache/view.ts';

export interface Step {
  /** For the log, such as `create`. */
  readonly action: string;
  readonly subject: ObjectRef;
  readonly write: Write;
}

export function create(subject: ObjectRef, body: object): Step {
  const { resource, namespace } = subject;
  return { action: 'create', subject, write: { verb: 'create', target: { resource, namespace }, body } };
}

/** By UID, because the name may belong to someone else's object by now. */
export function remove(resource: Resource, object: KubeObject): Step {
  const subject = refTo(resource, object);
  const body = { preconditions: { uid: object.metadata.uid } };
  return { action: 'delete', subject, write: { verb: 'delete', target: subject, body } };
}

export function hasFinalizer({ metadata }: MetadataOnly): boolean {
  return metadata.finalizers?.includes(FINALIZER) ?? false;
}

export function addFinalizer(resource: Resource, object: MetadataOnly): Step {
  return setFinalizers('add finalizer to', resource, object, [...(object.metadata.finalizers ?? []), FINALIZER]);
}

export function releaseFinalizer(resource: Resource, object: MetadataOnly): Step {
  const others = object.metadata.finalizers?.filter((finalizer) => finalizer !== FINALIZER) ?? [];
  return setFinalizers('release', resource, object, others);
}

/** Guards the list and not the whole object, so that a user who keeps editing labels cannot starve it. */
function setFinalizers(action: string, resource: Resource, object: MetadataOnly, finalizers: readonly string[]): Step {
  const subject = refTo(resource, object);
  const path = pointer('metadata', 'finalizers');
  const body = [
    { op: 'test', path: pointer('metadata', 'uid'), value: object.metadata.uid },
    { op: 'test', path, value: object.metadata.finalizers ?? null },
    // A deletion that the cache has yet to show must read as a conflict: the server refuses new finalizers after it.
    ...(finalizers.includes(FINALIZER)
      ? [{ op: 'test', path: pointer('metadata', 'deletionTimestamp'), value: null } as const]
      : []),
    { op: 'add', path, value: finalizers },
  ] as const;
  return { action, subject, write: { verb: 'patch', target: subject, body } };
}

/** The test spares a label that the plugin has set for another domain since the node was read. */
export function unlabelNode(node: KubeObject, domainUID: string): Step {
  const subject = refTo(NODES, node);
  const path = pointer('metadata', 'labels', DOMAIN_LABEL);
  const body = [
    { op: 'test', path, value: domainUID },
    { op: 'remove', path },
  ] as const;
  return { action: 'unlabel', subject, write: { verb: 'patch', target: subject, body } };
}
