import type { PatchOperation } from '@compute-domains/kube/client/write';

type Tree = Record<string, unknown>;

function isTree(value: unknown): value is Tree {
  return typeof value === 'object' && value !== null;
}

/** As it crosses the wire: a copy without the undefined fields. */
export function overWire<T>(value: T): T {
  return JSON.parse(JSON.stringify(value));
}

/** RFC 7386. */
export function mergePatch(target: unknown, patch: unknown): unknown {
  if (!isTree(patch) || Array.isArray(patch)) return patch;
  const merged: Tree = isTree(target) ? { ...target } : {};
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) delete merged[key];
    else merged[key] = mergePatch(merged[key], value);
  }
  return merged;
}

/** Stored objects are shared and never change, so a patch copies what lies on its path. */
function copyOfChild(node: unknown, key: string): unknown {
  const child = isTree(node) ? node[key] : undefined;
  if (!isTree(node) || !isTree(child)) return undefined;
  node[key] = Array.isArray(child) ? [...child] : { ...child };
  return node[key];
}

/** RFC 6902, or undefined when it does not apply. As in the API server, a missing field passes a test for null. */
export function jsonPatch(target: object, operations: readonly PatchOperation[]): object | undefined {
  const root: Tree = { ...target };
  for (const operation of operations) {
    const path = operation.path.split('/').map((segment) => segment.replaceAll('~1', '/').replaceAll('~0', '~'));
    const key = path.pop() ?? '';
    const parent = path.slice(1).reduce<unknown>(copyOfChild, root);
    if (!isTree(parent)) return undefined;
    if (operation.op === 'test') {
      if (JSON.stringify(parent[key] ?? null) !== JSON.stringify(operation.value)) return undefined;
    } else if (operation.op !== 'add' && !(key in parent)) return undefined;
    else if (operation.op !== 'remove') parent[key] = operation.value;
    else if (Array.isArray(parent)) parent.splice(Number(key), 1);
    else delete parent[key];
  }
  return root;
}
