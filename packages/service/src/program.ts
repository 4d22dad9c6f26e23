import { setMaxListeners } from 'node:events';
import { escapeControls, stackOf, UsageError } from './errors.ts';

/** A pipe that nobody reads never drains, and must not keep the program from ending. */
const FLUSH_TIMEOUT_MS = 2000;

/** Runs a program's main function and exits with the code that it returns. */
export function runProgram(name: string, main: () => Promise<number>): void {
  // A closed log pipe must not take a daemon, and its IMEX, down.
  process.stderr.on('error', () => {});
  void main()
    .catch((error: unknown) => {
      const text = error instanceof UsageError ? escapeControls(error.message) : stackOf(error);
      process.stderr.write(`${name}: ${text}\n`);
      return 1;
    })
    .then(async (code) => {
      setTimeout(() => process.exit(code), FLUSH_TIMEOUT_MS);
      // winston hands its lines over on later ticks, and a pipe may still be draining.
      await new Promise(setImmediate);
      for (const stream of [process.stdout, process.stderr]) await new Promise((done) => stream.write('', done));
      process.exit(code);
    });
}

/** Aborts on SIGTERM or SIGINT. Repeats are ignored, so that an ordered shutdown can finish. */
export function shutdownSignal(): AbortSignal {
  const shutdown = new AbortController();
  setMaxListeners(0, shutdown.signal);
  for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => shutdown.abort(new Error(`received ${signal}`)));
  // By default Node answers SIGUSR1 by opening its debugger, and IMEX's signal is easily sent to the wrong process.
  process.on('SIGUSR1', () => {});
  // Runbooks send SIGUSR2 to NVIDIA's programs for a stack dump, and by default it would end the process.
  process.on('SIGUSR2', () => {});
  return shutdown.signal;
}
