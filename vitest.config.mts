import { defineConfig } from 'vitest/config';

const endToEnd = { testTimeout: 180_000, hookTimeout: 180_000, expect: { poll: { timeout: 60_000, interval: 50 } } };

export default defineConfig({
  test: {
    // Scenarios mostly wait, on leases, signal windows and quiet spells.
    maxWorkers: 3,
    projects: [
      {
        test: {
          name: 'unit',
          include: ['packages/*/test/**/*.test.ts', 'e2e/{unit,simulation}/**/*.test.ts'],
          testTimeout: 120_000,
        },
      },
      { test: { name: 'e2e', include: ['e2e/scenarios/**/*.test.ts'], ...endToEnd } },
      { test: { name: 'nodes', include: ['e2e/real-nodes/**/*.test.ts'], ...endToEnd } },
    ],
  },
});
