import * as fc from 'fast-check';

/** Seeded, so that a failure is the same on every machine. */
export function holds<T>(inputs: fc.Arbitrary<T>, check: (input: T) => void, numRuns = 300): Promise<void> {
  return fc.assert(
    fc.property(inputs, (input) => void check(input)),
    { seed: 1, numRuns },
  );
}

/** Any text, and text made of a grammar's own pieces, which gets much further into its parser. */
export function textOf(...pieces: readonly string[]): fc.Arbitrary<string> {
  const anyText = fc.string({ unit: 'binary' });
  const piece = fc.oneof({ weight: 9, arbitrary: fc.constantFrom(...pieces) }, { weight: 1, arbitrary: anyText });
  return fc.oneof({ weight: 1, arbitrary: anyText }, { weight: 4, arbitrary: fc.string({ unit: piece }) });
}

export const cutPoints: fc.Arbitrary<number[]> = fc.array(fc.nat());

export function cut(bytes: Buffer, points: readonly number[]): Buffer[] {
  const offsets = [0, ...points.map((point) => point % (bytes.length + 1)).sort((a, b) => a - b)];
  return offsets.map((offset, position) => bytes.subarray(offset, offsets[position + 1]));
}

/** The result, or undefined after a refusal in the expected words. Anything else that is thrown is a crash. */
export function unlessRefused<T>(parse: () => T, refusal: RegExp): T | undefined {
  try {
    return parse();
  } catch (error) {
    if (error instanceof Error && refusal.test(error.message) && !/[\r\n]/.test(error.message)) return undefined;
    throw error;
  }
}
