// Preloaded into a program under test. It shifts `Date.now()` and `new Date()` by the milliseconds in the file that
// WALL_CLOCK_FILE names, as a step of the machine's clock would. Timers and `performance.now()` are not affected.
const { readFileSync } = require('node:fs');

// Reading the file at every call would slow the program down. wall-clock.ts waits longer than this after a step.
const REREAD_MS = 20;
const realNow = Date.now;
let offsetMs = 0;
let readAt = -Infinity;

function now() {
  if (performance.now() - readAt > REREAD_MS) {
    readAt = performance.now();
    offsetMs = Number(readFileSync(process.env.WALL_CLOCK_FILE, 'utf8'));
  }
  return realNow() + offsetMs;
}

Date.now = now;
globalThis.Date = new Proxy(Date, {
  construct: (RealDate, args, newTarget) => Reflect.construct(RealDate, args.length > 0 ? args : [now()], newTarget),
});
