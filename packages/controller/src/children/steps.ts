import type { Meta } from '@compute-domains/api/meta';
import { DOMAIN_LABEL, FINALIZER } from '@compute-domains/api/names';
import { type KubeObject, NODES, type ObjectRef, type Resource, refTo } from '@compute-domains/kube/client/resource';
import { pointer } from '@compute-domains/kube/client/write';
import type { MetadataOnly } from '../cache/view.ts';
import type { Step } from '../executor.ts';

export function create(subject: ObjectRef, body: object): Step {
  const { resource, namespace } = subject;
  return {
    action: 'create',
    isNotable: true,
    subject,
    write: { verb: 'create', target: { resource, namespace }, body },
  };
}

/** By UID, because the name may belong to someone else's object by now. */
export function remove(resource: Resource, object: KubeObject): Step {
  const subject = refTo(resource, object);
  const body = { preconditions: { uid: object.metadata.uid } };
  return { action: 'delete', isNotable: true, subject, write: { verb: 'delete', target: subject, body } };
}

/** Fails if the object has changed since it was read. */
export function removeUnchanged(resource: Resource, object: KubeObject): Step {
  const { uid, resourceVersion } = object.metadata;
  const step = remove(resource, object);
  return {
    ...step,
    write: { verb: 'delete', target: step.subject, body: { preconditions: { uid, resourceVersion } } },
  };
}

/** Adds labels or annotations to the version of the object that was read. */
export function mergeMetadata(
  action: string,
  subject: ObjectRef,
  { metadata: { resourceVersion } }: MetadataOnly,
  added: Pick<Meta, 'labels' | 'annotations'>,
): Step {
  const body = { metadata: { resourceVersion, ...added } };
  return { action, isNotable: true, subject, write: { verb: 'merge', target: subject, body } };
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
    // The server refuses a new finalizer on a deleted object. If the cache has yet to show the deletion, this test makes
    // the write fail as a quiet conflict, and not as an error.
    ...(finalizers.includes(FINALIZER)
      ? [{ op: 'test', path: pointer('metadata', 'deletionTimestamp'), value: null } as const]
      : []),
    { op: 'add', path, value: finalizers },
  ] as const;
  return { action, content: object.metadata.uid, subject, write: { verb: 'patch', target: subject, body } };
}

/** Removes the kubelet plugin's label. The test spares one that has been set for another domain since the node was read. */
export function unlabelNode(name: string, domainUID: string): Step {
  const subject = { resource: NODES, name };
  const path = pointer('metadata', 'labels', DOMAIN_LABEL);
  const body = [
    { op: 'test', path, value: domainUID },
    { op: 'remove', path },
  ] as const;
  return { action: `remove ${DOMAIN_LABEL} from`, subject, write: { verb: 'patch', target: subject, body } };
}
