import type { ControlPlane } from '../harness/control-plane/control-plane.ts';

/** Writes to a resource by the API server's own count, refused ones included. */
export async function writesTo(plane: ControlPlane, plural: string): Promise<number> {
  const lines = (await plane.text('/metrics')).match(/^apiserver_request_total\{.*$/gm) ?? [];
  return lines
    .filter((line) => line.includes(`,resource="${plural}"`) && /verb="(POST|PUT|PATCH|APPLY|DELETE)"/.test(line))
    .reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
}
