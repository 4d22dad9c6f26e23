/** Returns a number from 0 up to, but without, 1. The programs pass `Math.random`, and the simulation a seeded source. */
export type Random = () => number;
