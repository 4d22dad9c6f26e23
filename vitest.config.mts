import path from 'node:path';
import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

const endToEnd = { testTimeout: 180_000, hookTimeout: 180_000, expect: { poll: { timeout: 60_000, interval: 50 } } };

// Each test file gets a new process, which would otherwise compile the same libraries again.
process.env.NODE_COMPILE_CACHE ??= path.join(import.meta.dirname, '.build/compile-cache');

/** Files that take far longer than their size suggests. */
const SLOW_FILES = ['chaos', 'faults-api-server', 'faults-leader', 'faults-controller'];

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
    // Scenarios mostly wait, on leases, signal windows and quiet spells.
    maxWorkers: 5,
    sequence: { sequencer: SlowFirst },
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
