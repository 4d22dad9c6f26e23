import { BIND_ADDRESS_KEY } from '@compute-domains/api/overrides';
import { systemClock } from '@compute-domains/service/clock';
import { UsageError } from '@compute-domains/service/errors';
import { imexPaths, readTextFile } from './files.ts';
import type { CheckSettings } from './flags.ts';
import { configValue } from './imex/config.ts';
import { probeImex } from './imex/ctl.ts';

/** Asks IMEX itself. The directory outlives the pod, so no file in it proves anything. */
export async function check({ cliqueID, imexDir, workDir = imexDir, podIP }: CheckSettings): Promise<number> {
  if (cliqueID === undefined) return 0;
  const { config } = imexPaths(workDir);
  const boundTo = configValue(readTextFile(config), BIND_ADDRESS_KEY);
  // An earlier pod's config points at an address that some other IMEX may have by now.
  if (podIP && boundTo && boundTo !== podIP) throw new UsageError(`not ready: ${config} is from an earlier pod`);
  const answer = await probeImex(config, systemClock);
  if (answer.kind === 'ready') return 0;
  const output = answer.kind === 'failed' ? answer.output : undefined;
  const rest = output && !answer.message.includes(output) ? `; its output was ${JSON.stringify(output)}` : '';
  throw new UsageError(`not ready: ${answer.message}${rest}`);
}
