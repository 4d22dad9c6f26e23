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

export interface Trend {
  readonly name: string;
  readonly start: Usage & { readonly liveMiB: number };
  readonly end: Usage & { readonly liveMiB: number };
  readonly isFlat: boolean;
}

/** The environment that lets a program's live heap be weighed. */
export const HEAP_PROBE: Readonly<Record<string, string>> = {
  NODE_OPTIONS: `--require ${JSON.stringify(path.join(import.meta.dirname, 'heap-probe.cjs'))}`,
};

/** By how much each may grow. The controller's includes compiled code, and a young generation that starts small. */
export const ALLOWANCES = {
  daemon: { privateMiB: 1.1, liveMiB: 1.03 },
  controller: { privateMiB: 1.25, liveMiB: 1.1 },
} as const;
type Allowance = (typeof ALLOWANCES)[keyof typeof ALLOWANCES];

/** The resources of one program that lives through a whole soak. */
export class Footprints {
  readonly #name: string;
  readonly #child: Child;
  readonly #allowance: Allowance;
  readonly #samples: Usage[] = [];
  readonly #liveMiB: number[] = [];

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
    const reports = (): string[] => this.#child.lines.flatMap((line) => /^live bytes: (\d+)$/.exec(line)?.[1] ?? []);
    const previous = reports().at(-1);
    this.#child.signal('SIGUSR2');
    const bytes = await until(`the heap of ${this.#name}`, () => reports().at(-1) !== previous && reports().at(-1));
    this.#liveMiB.push(Number(bytes) / 2 ** 20);
  }

  /** Compares the medians of the first and last quarter, as any one sample may catch a probe or a dropped connection. */
  trend(): Trend {
    const width = Math.max(1, Math.floor(this.#samples.length / 4));
    const typical = (part: readonly Usage[], liveMiB = Number.NaN): Trend['start'] => ({
      privateMiB: median(part.map(({ privateMiB }) => privateMiB)),
      descriptors: median(part.map(({ descriptors }) => descriptors)),
      children: median(part.map(({ children }) => children)),
      liveMiB,
    });
    const start = typical(this.#samples.slice(0, width), this.#liveMiB[0]);
    const end = typical(this.#samples.slice(-width), this.#liveMiB[1]);
    const isFlat =
      end.privateMiB <= start.privateMiB * this.#allowance.privateMiB &&
      end.liveMiB <= start.liveMiB * this.#allowance.liveMiB &&
      end.descriptors <= start.descriptors &&
      end.children <= start.children;
    return { name: this.#name, start, end, isFlat };
  }
}
