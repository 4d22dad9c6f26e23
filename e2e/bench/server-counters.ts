import type { ControlPlane } from '../harness/control-plane/control-plane.ts';

/** Writes to a resource by the API server's own count, refused ones included. */
export function writesTo(plane: ControlPlane, plural: string): Promise<number> {
  return requestsTo(plane, plural, 'POST|PUT|PATCH|APPLY|DELETE');
}

/** `plurals` and `verbs` are regular expressions. */
export async function requestsTo(plane: ControlPlane, plurals: string, verbs: string): Promise<number> {
  const lines = (await plane.text('/metrics')).match(/^apiserver_request_total\{.*$/gm) ?? [];
  return lines
    .filter((line) => new RegExp(`,resource="(${plurals})".*verb="(${verbs})"`).test(line))
    .reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
}
