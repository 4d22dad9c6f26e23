import path from 'node:path';
import type { Child } from '../harness/processes/child.ts';
import { descendantsOf, footprintOf } from '../harness/processes/proc.ts';
import { median } from '../harness/statistics.ts';
import { until } from '../harness/wait.ts';

export interface Usage {
  readonly privateMiB: number;
  readonly descriptors: number;
  readonly children: number;
}

interface LiveHeap {
  readonly liveMiB: number;
  readonly liveObjects: number;
}

const UNWEIGHED: LiveHeap = { liveMiB: Number.NaN, liveObjects: Number.NaN };

export interface Trend {
  readonly name: string;
  readonly start: Usage & LiveHeap;
  readonly end: Usage & LiveHeap;
  readonly isFlat: boolean;
}

/** The environment that lets a program's live heap be weighed. */
export const HEAP_PROBE: Readonly<Record<string, string>> = {
  NODE_OPTIONS: `--require ${JSON.stringify(path.join(import.meta.dirname, 'heap-probe.cjs'))}`,
};

/**
 * By how much each may grow. V8 keeps type feedback for each function that has run a few times, so the code for rare faults
 * adds up to 3% to a daemon's heap without any leak. The count of objects leaves that out, and is the finer check. The
 * controller's memory also includes compiled code, and a young generation that starts small.
 */
export const ALLOWANCES = {
  daemon: { privateMiB: 1.1, liveMiB: 1.05, liveObjects: 1.02 },
  controller: { privateMiB: 1.25, liveMiB: 1.1, liveObjects: 1.05 },
} as const;
type Allowance = (typeof ALLOWANCES)[keyof typeof ALLOWANCES];

/** The resources of one program that lives through a whole soak. */
export class Footprints {
  readonly #name: string;
  readonly #child: Child;
  readonly #allowance: Allowance;
  readonly #samples: Usage[] = [];
  readonly #heaps: LiveHeap[] = [];

  constructor(name: string, child: Child, allowance: Allowance) {
    this.#name = name;
    this.#child = child;
    this.#allowance = allowance;
  }

  sample(): void {
    const { privateMiB, descriptors } = footprintOf(this.#child.pid);
    this.#samples.push({ privateMiB, descriptors, children: descendantsOf(this.#child.pid).length });
  }

  /** Only at the start and the end: collecting more often would hide garbage that the program lets pile up. */
  async weighHeap(): Promise<void> {
    this.#heaps.push(await this.probeHeap());
  }

  /** Leaves no mark on the trend. */
  async probeHeap(): Promise<LiveHeap> {
    const latest = (): string | undefined => this.#child.lines.findLast((line) => line.startsWith('live heap: '));
    const previous = latest();
    this.#child.signal('SIGUSR2');
    const report = await until(`the heap of ${this.#name}`, () => latest() !== previous && latest());
    const [bytes, objects] = report.match(/\d+/g) ?? [];
    return { liveMiB: Number(bytes) / 2 ** 20, liveObjects: Number(objects) };
  }

  /** Compares the medians of the first and last quarter, as any one sample may catch a probe or a dropped connection. */
  trend(): Trend {
    const width = Math.max(1, Math.floor(this.#samples.length / 4));
    const typical = (part: readonly Usage[], heap = UNWEIGHED): Trend['start'] => ({
      privateMiB: median(part.map(({ privateMiB }) => privateMiB)),
      descriptors: median(part.map(({ descriptors }) => descriptors)),
      children: median(part.map(({ children }) => children)),
      ...heap,
    });
    const start = typical(this.#samples.slice(0, width), this.#heaps[0]);
    const end = typical(this.#samples.slice(-width), this.#heaps[1]);
    const isFlat =
      end.privateMiB <= start.privateMiB * this.#allowance.privateMiB &&
      end.liveMiB <= start.liveMiB * this.#allowance.liveMiB &&
      end.liveObjects <= start.liveObjects * this.#allowance.liveObjects &&
      end.descriptors <= start.descriptors &&
      end.children <= start.children;
    return { name: this.#name, start, end, isFlat };
  }
}
