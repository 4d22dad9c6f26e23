import type { HealthVerdict } from '@compute-domains/api/health-report';
import { oneLine } from '@compute-domains/api/text';
import { sleep, unlessAborted, withDeadline } from '@compute-domains/service/clock';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { messageOf } from '@compute-domains/service/errors';
import type { Imex } from '../imex/imex.ts';
import type { ImexProcess } from '../imex/process.ts';
import type { DomainIdentity, Identity } from '../membership/identity.ts';
import type { Workspace } from '../resident/workspace.ts';

export interface SelfTestOptions extends Dependencies {
  readonly self: Omit<Identity, keyof DomainIdentity>;
  readonly imex: Imex;
  readonly workspace: Workspace;
}

export const SELF_TEST_PASSED: HealthVerdict = { status: 'True', reason: 'Healthy', message: 'IMEX became ready' };

const READY_TIMEOUT_MS = 30_000;
const FIRST_PROBE_MS = 100;
const SLOWEST_PROBE_MS = 2000;
/** This IMEX has no peer to notify and no export to end, so a job need not wait for it to stop in good order. */
const GIVE_WAY_MS = 50;
/** Longer than the wait before SIGKILL. */
const STOP_TIMEOUT_MS = 12_000;

const failed = (cause: string): HealthVerdict => ({
  status: 'False',
  reason: 'IMEXSelfTestFailed',
  message: oneLine(cause),
});

/**
 * Starts an IMEX whose node list has only this node, waits until it is ready, stops it, and removes its files. On abort it
 * does the last two at once, and has no verdict.
 */
export async function runSelfTest(options: SelfTestOptions, signal: AbortSignal): Promise<HealthVerdict | undefined> {
  const { self, imex, workspace, clock, log } = options;
  try {
    workspace.wipe();
    // The name of its one slot comes from the pod's UID, so it is in no domain's list.
    const files = workspace.filesFor({
      ...self,
      domainUID: self.podUID,
      domainLabel: '',
      maxNodes: 1,
      dnsNameFormat: 'hashed',
    });
    files.syncNodes();
    files.syncConfig();
    files.syncHosts(new Map([[0, self.podIP]]));
    const process = imex.start((line) => log.debug(line, { source: 'imex' }));
    const hurry = (): void => process.stop(GIVE_WAY_MS);
    signal.addEventListener('abort', hurry);
    const verdict = await untilReady(options, process, signal);
    process.stop();
    const hasEnded = await withDeadline(clock, STOP_TIMEOUT_MS, (deadline) =>
      unlessAborted(process.ended, deadline),
    ).then(
      () => true,
      () => false,
    );
    signal.removeEventListener('abort', hurry);
    workspace.wipe();
    return hasEnded
      ? verdict
      : failed('nvidia-imex did not end on SIGKILL, so it is stuck in the GPU driver. Reboot the node.');
  } catch (error) {
    return { status: 'Unknown', reason: 'IMEXNotChecked', message: oneLine(messageOf(error)) };
  }
}

async function untilReady(
  { imex, clock }: SelfTestOptions,
  process: ImexProcess,
  signal: AbortSignal,
): Promise<HealthVerdict | undefined> {
  const ended = new AbortController();
  const stop = (): void => ended.abort();
  let exit: string | undefined;
  void process.ended.then((how) => {
    exit = how;
    stop();
  });
  signal.addEventListener('abort', stop);
  try {
    const deadline = clock.now() + READY_TIMEOUT_MS;
    for (let pauseMs = FIRST_PROBE_MS; ; pauseMs = Math.min(SLOWEST_PROBE_MS, pauseMs * 2)) {
      await sleep(clock, pauseMs, ended.signal);
      const answer = ended.signal.aborted ? undefined : await imex.probe(ended.signal);
      if (signal.aborted) return undefined;
      if (exit !== undefined || !answer) return failed(exit ?? '');
      if (answer.kind === 'ready') return SELF_TEST_PASSED;
      if (clock.now() >= deadline)
        return failed(`IMEX was not ready after ${READY_TIMEOUT_MS / 1000}s: ${answer.message}`);
    }
  } finally {
    signal.removeEventListener('abort', stop);
  }
}
