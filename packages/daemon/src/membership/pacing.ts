import type { Clique } from '@compute-domains/api/clique';

/**
 * When to try for an index. Of the claims made from one version of a clique only one succeeds, so daemons that start
 * together must take turns without knowing of each other.
 */
export interface Pace {
  /** When to write. */
  readonly at: number;
  /** Whether other daemons seem to be joining too. */
  readonly crowded: boolean;
  /** When the clique last changed, or the wait was last shortened. */
  readonly heardAt: number;
}

export interface PacingInputs {
  readonly now: number;
  /** How many daemons may be waiting for an index, this one included. */
  readonly contenders: number;
  /** How long a write takes. Two claims closer together than this collide. */
  readonly latencyMs: number;
  readonly random: number;
}

/** A daemon that sees no rival still listens this long at most, so that the first of a crowd can be heard. */
const LISTEN_MS = 30;
/** Turns are this many write latencies apart on average. Three would save hardly any writes, and slow a lone clique. */
const TURN_LATENCIES = 2;
/** So many turns without a write mean that there are fewer rivals than was thought. */
const QUIET_TURNS = 3;
export const INITIAL_LATENCY_MS = 12;
const MAX_LATENCY_MS = 1000;

/** A server that took this long over the daemon's first write may be answering a whole rack. */
const BUSY_SERVER_MS = 120;

export function firstPace(clique: Clique | undefined, inputs: PacingInputs, firstWriteMs = 0): Pace {
  const { now, random } = inputs;
  const starting = clique?.daemons.some(
    ({ status, reason = 'IMEXStarting' }) => status !== 'Ready' && reason === 'IMEXStarting',
  );
  if (starting || firstWriteMs > BUSY_SERVER_MS) return crowdedPace(inputs);
  return { at: now + (inputs.contenders > 1 ? random * LISTEN_MS : 0), crowded: false, heardAt: now };
}

/** A random turn in a window with room for every possible rival. */
export function crowdedPace(inputs: PacingInputs): Pace {
  const { now, random } = inputs;
  return { at: now + random * windowMs(inputs), crowded: true, heardAt: now };
}

function windowMs({ contenders, latencyMs }: PacingInputs): number {
  return contenders > 1 ? (contenders - 0.5) * TURN_LATENCIES * latencyMs : 0;
}

/** A turn is drawn again when the first rival shows, and when so few rivals are left that it lies outside the window. */
export function afterChange(pace: Pace, inputs: PacingInputs): Pace {
  const { now } = inputs;
  return pace.crowded && pace.at - now <= windowMs(inputs) ? { ...pace, heardAt: now } : crowdedPace(inputs);
}

/** Silence halves what is left of the wait, for all rivals alike, so that they keep their order. */
export function afterSilence(pace: Pace, inputs: PacingInputs): Pace {
  const { now } = inputs;
  if (now < silenceEndsAt(pace, inputs)) return pace;
  return { ...pace, at: now + (pace.at - now) / 2, heardAt: now };
}

export function silenceEndsAt(pace: Pace, { latencyMs }: PacingInputs): number {
  return pace.heardAt + QUIET_TURNS * TURN_LATENCIES * latencyMs;
}

/** It follows a slower server within a write or two, but one stall cannot stretch the window far. */
export function learnLatency(estimateMs: number, sampleMs: number): number {
  return Math.min(MAX_LATENCY_MS, Math.max(INITIAL_LATENCY_MS, Math.min(sampleMs, estimateMs * 4)));
}
