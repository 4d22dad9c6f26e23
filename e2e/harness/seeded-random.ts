import { createHash } from 'node:crypto';

/** Seeded choices. The seed fixes which faults hit whom; how the processes then interleave is up to the machine. */
export class SeededRandom {
  readonly #seed: number;
  #rolls = 0;

  constructor(seed: number) {
    this.#seed = seed;
  }

  /** From 0 up to, but without, the limit. */
  below(limit: number): number {
    return (
      createHash('sha256')
        .update(`${this.#seed}/${this.#rolls++}`)
        .digest()
        .readUInt32BE() % limit
    );
  }

  pick<T>(choices: readonly T[]): T {
    const choice = choices[this.below(choices.length)];
    if (choice === undefined) throw new Error('nothing to pick from');
    return choice;
  }
}
