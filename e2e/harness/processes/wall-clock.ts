import { randomUUID } from 'node:crypto';
import { renameSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { setTimeout as pause } from 'node:timers/promises';

const PRELOAD = `--require ${JSON.stringify(path.join(import.meta.dirname, 'wall-clock.cjs'))}`;
/** The preload keeps the offset for 20 ms before it reads the file again. */
const TAKES_EFFECT_MS = 30;

/** The wall clock of one simulated machine, which a test can step. The real clock is never touched. */
export class WallClock {
  readonly #file: string;
  #offsetMs = 0;

  constructor(dir: string) {
    this.#file = path.join(dir, `wall-clock-${randomUUID()}`);
    writeFileSync(this.#file, '0');
  }

  /** The given environment, with what makes a program follow this clock. Other preloads are kept. */
  env(base: Readonly<Record<string, string>> = {}): Record<string, string> {
    return { ...base, NODE_OPTIONS: `${base.NODE_OPTIONS ?? ''} ${PRELOAD}`.trim(), WALL_CLOCK_FILE: this.#file };
  }

  /** A negative step sets the clock back. */
  async step(ms: number): Promise<void> {
    this.#offsetMs += ms;
    writeFileSync(`${this.#file}.new`, String(this.#offsetMs));
    renameSync(`${this.#file}.new`, this.#file);
    await pause(TAKES_EFFECT_MS);
  }
}
