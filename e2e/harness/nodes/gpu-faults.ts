import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import type { SimNode } from './sim-node.ts';

/** The faults that the stand-in nvidia-smi can act out; its header describes each. */
export interface GpuFaults {
  readonly state?: string;
  readonly status?: string;
  readonly summary?: string;
  readonly action?: string;
  readonly lost?: 1;
  readonly clique?: string;
  readonly driver?: string;
  readonly fail?: string;
  readonly fullSize?: 1;
}

/** Replaces a node's faults; without any, ends them. */
export function setGpuFaults({ imexDir }: SimNode, faults: GpuFaults = {}): void {
  const file = path.join(imexDir, 'stand-in.gpus');
  const lines = Object.entries(faults).map(([key, value]) => `${key}=${value}\n`);
  writeFileSync(`${file}.new`, lines.join(''));
  renameSync(`${file}.new`, file);
}

/** How often nvidia-smi has run on the node. */
export function gpuReadings({ imexDir }: SimNode): number {
  const file = path.join(imexDir, 'stand-in.readings');
  return existsSync(file) ? readFileSync(file, 'utf8').split('\n').length - 1 : 0;
}
