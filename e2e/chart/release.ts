/** The chart of the last release, which users upgrade from. */
import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import type { TestContext } from 'vitest';
import { ROOT } from '../harness/paths.ts';

export const RELEASE_COMMIT = '951ebc0';

/** Unpacks it from git for one test, and skips that test aloud in a checkout without the history. */
export function releasedChart(context: TestContext): string {
  const archive = spawnSync('git', ['archive', `${RELEASE_COMMIT}:charts/compute-domains`], { cwd: ROOT });
  if (archive.status !== 0) {
    console.warn(`SKIPPED: "${context.task.name}". It needs commit ${RELEASE_COMMIT}. ${archive.stderr}`);
    context.skip('no git history');
  }
  const folder = mkdtempSync(path.join(tmpdir(), 'released-chart-'));
  context.onTestFinished(() => rmSync(folder, { recursive: true }));
  const { status, stderr } = spawnSync('tar', ['-x', '-C', folder], { input: archive.stdout });
  if (status !== 0) throw new Error(`cannot unpack the released chart: ${stderr}`);
  return folder;
}
