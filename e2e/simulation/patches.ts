import type { PatchOperation } from '@compute-domains/kube/client/write';

type Tree = Record<string, unknown>;

function isTree(value: unknown): value is Tree {
  return typeof value === 'object' && value !== null;
}

/** As it crosses the wire: a copy without the undefined fields. */
export function overWire<T>(value: T): T {
  if (!isTree(value)) return value;
  if (Array.isArray(value)) return value.map(overWire) as T;
  const copy: Tree = {};
  for (const key in value) if (value[key] !== undefined) copy[key] = overWire(value[key]);
  return copy as T;
}

/** Whether two values are the same on the wire. Two versions of an object share most of their parts, which makes it quick. */
export function isSameJson(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  if (!isTree(a) || !isTree(b) || Array.isArray(a) !== Array.isArray(b)) return false;
  for (const key in a) if (!isSameJson(a[key], b[key])) return false;
  for (const key in b) if (a[key] === undefined && b[key] !== undefined) return false;
  return true;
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
      if (!isSameJson(parent[key] ?? null, operation.value)) return undefined;
    } else if (operation.op !== 'add' && !(key in parent)) return undefined;
    else if (operation.op === 'add' && key === '-' && Array.isArray(parent)) parent.push(operation.value);
    else if (operation.op !== 'remove') parent[key] = operation.value;
    else if (Array.isArray(parent)) parent.splice(Number(key), 1);
    else delete parent[key];
  }
  return root;
}
