import { descendantsOf, footprintOf } from '../harness/proc.ts';
import { median } from '../harness/statistics.ts';

export interface Usage {
  readonly privateMiB: number;
  readonly descriptors: number;
  readonly children: number;
}

export interface Trend {
  readonly name: string;
  readonly start: Usage;
  readonly end: Usage;
  readonly isFlat: boolean;
}

/** Room for a heap that has yet to find its working size. */
const MEMORY_ALLOWANCE = 1.25;

export function usageOf(pid: number): Usage {
  const { privateMiB, descriptors } = footprintOf(pid);
  return { privateMiB, descriptors, children: descendantsOf(pid).length };
}

/** Compares the medians of the first and last quarter, as any one sample may catch a probe or a dropped connection. */
export function trendOf(name: string, samples: readonly Usage[]): Trend {
  const width = Math.max(1, Math.floor(samples.length / 4));
  const typical = (part: readonly Usage[]): Usage => ({
    privateMiB: median(part.map(({ privateMiB }) => privateMiB)),
    descriptors: median(part.map(({ descriptors }) => descriptors)),
    children: median(part.map(({ children }) => children)),
  });
  const [start, end] = [typical(samples.slice(0, width)), typical(samples.slice(-width))];
  const isFlat =
    end.privateMiB <= start.privateMiB * MEMORY_ALLOWANCE &&
    end.descriptors <= start.descriptors &&
    end.children <= start.children;
  return { name, start, end, isFlat };
}
