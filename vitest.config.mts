import { availableParallelism } from 'node:os';
import path from 'node:path';
import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

// Node runs the sources as they are. Vite's runner would put a getter before every imported name, which is slow.
const native = { experimental: { viteModuleRunner: false, nodeLoader: false } };

const endToEnd = {
  ...native,
  testTimeout: 180_000,
  hookTimeout: 180_000,
  expect: { poll: { timeout: 60_000, interval: 50 } },
  // Scenarios mostly wait, on leases, signal windows and quiet spells.
  maxWorkers: 5,
  sequence: { groupOrder: 1 },
};

const scenarios = {
  ...endToEnd,
  // Five control planes share the processors, so more threads would only spin. And no etcd outlives its test, so none has
  // to wait for the disk, whose stalls would hold up every write.
  env: { GOMAXPROCS: '1', ETCD_UNSAFE_NO_FSYNC: 'true' },
};

/** They need much processor time for what they show, so `make test-heavy` runs them, and `make test` stays short. */
const HEAVY = [
  'e2e/scenarios/{chaos,plugin-large,warm-return}.test.ts',
  'e2e/scenarios/{package,install,platforms,takeover,drop-in-claim-api,kubeconfig}.test.ts',
  'e2e/scenarios/{automatic-tenants,job-records,placement,plugin-fleet,plugin-output,rack-check,why}.test.ts',
];

// Each test file gets a new process, which would otherwise compile the same libraries again.
process.env.NODE_COMPILE_CACHE ??= path.join(import.meta.dirname, '.build/compile-cache');

/** Files that take far longer than their size suggests. */
const SLOW_FILES = [
  'seed-1',
  'seed-2',
  'safeguards',
  'faults-api-server',
  'faults-leader',
  'faults-controller',
  'formation',
  'package',
  'chaos',
  'plugin-large',
  'warm-return',
  'why',
];

/** Vitest starts large files first, which would leave a small, slow one to run alone at the end. */
class SlowFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const isSlow = ({ moduleId }: TestSpecification): boolean =>
      SLOW_FILES.includes(path.basename(moduleId, '.test.ts'));
    const sorted = await super.sort(files);
    return [...sorted.filter(isSlow), ...sorted.filter((file) => !isSlow(file))];
  }
}

export default defineConfig({
  test: {
    sequence: { sequencer: SlowFirst },
    projects: [
      {
        test: {
          name: 'unit',
          include: ['packages/*/test/**/*.test.ts', 'e2e/{unit,simulation}/**/*.test.ts'],
          ...native,
          testTimeout: 120_000,
          maxWorkers: availableParallelism(),
          // Starting Node takes longer than most of these files do.
          isolate: false,
          // The simulation makes much short-lived garbage.
          execArgv: ['--min-semi-space-size=64'],
        },
      },
      { test: { name: 'e2e', include: ['e2e/scenarios/**/*.test.ts'], exclude: HEAVY, ...scenarios } },
      { test: { name: 'heavy', include: HEAVY, ...scenarios } },
      { test: { name: 'nodes', include: ['e2e/real-nodes/**/*.test.ts'], ...endToEnd } },
    ],
  },
});
