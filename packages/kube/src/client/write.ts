import type { Collection, ObjectRef } from './resource.ts';

export type PatchOperation =
  | { readonly op: 'test' | 'add' | 'replace'; readonly path: string; readonly value: unknown }
  | { readonly op: 'remove'; readonly path: string };

/** One write as plain data, guard included, so that a pure function can plan it. */
export type Write =
  | { readonly verb: 'create'; readonly target: Collection; readonly body: object }
  | { readonly verb: 'update' | 'merge' | 'apply'; readonly target: ObjectRef; readonly body: object }
  | { readonly verb: 'patch'; readonly target: ObjectRef; readonly body: readonly PatchOperation[] }
  | { readonly verb: 'delete'; readonly target: ObjectRef; readonly body: { readonly preconditions: { uid: string } } };

/** A JSON Pointer. */
export function pointer(...segments: readonly (string | number)[]): string {
  return segments.map((segment) => `/${String(segment).replaceAll('~', '~0').replaceAll('/', '~1')}`).join('');
}
