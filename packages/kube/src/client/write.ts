import type { Collection, ObjectRef } from './resource.ts';

export type PatchOperation =
  | { readonly op: 'test' | 'add' | 'replace'; readonly path: string; readonly value: unknown }
  | { readonly op: 'remove'; readonly path: string };

/** One write as plain data, guard included, so that a pure function can plan it. */
export type Write =
  | { readonly verb: 'create'; readonly target: Collection; readonly body: object }
  | { readonly verb: 'update' | 'merge' | 'apply'; readonly target: ObjectRef; readonly body: object }
  | { readonly verb: 'patch'; readonly target: ObjectRef; readonly body: readonly PatchOperation[] }
  | {
      readonly verb: 'delete';
      readonly target: ObjectRef;
      readonly body: { readonly preconditions: { uid: string; resourceVersion?: string } };
    };

/** A JSON Pointer. */
export function pointer(...segments: readonly (string | number)[]): string {
  return segments.map((segment) => `/${String(segment).replaceAll('~', '~0').replaceAll('/', '~1')}`).join('');
}

/**
 * The server parses the body of an apply as YAML. YAML refuses some characters that JSON allows in a string, and takes
 * others for line breaks, so these are sent as escapes, which both formats read alike.
 */
export function encodeBody({ verb, body }: Write): string {
  const json = JSON.stringify(body);
  if (verb !== 'apply') return json;
  const asEscape = (char: string): string => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return json.replace(/[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g, asEscape);
}
