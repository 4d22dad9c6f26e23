import type { Imex } from '../imex/imex.ts';

export interface ImexObserver {
  /** A process has ended that nobody had told to stop. */
  onCrash(how: string): void;
  onReady(): void;
}

/** The same IMEX, which also tells an observer how it fares. */
export function observedImex(imex: Imex, observer: ImexObserver): Imex {
  return {
    queryLinks: (signal) => imex.queryLinks(signal),
    async probe(signal) {
      const answer = await imex.probe(signal);
      if (answer.kind === 'ready' && !signal.aborted) observer.onReady();
      return answer;
    },
    start(onLine) {
      const process = imex.start(onLine);
      let isStopping = false;
      void process.ended.then((how) => isStopping || observer.onCrash(how));
      return {
        pid: process.pid,
        ended: process.ended,
        refreshPeers: () => process.refreshPeers(),
        stop(graceMs): void {
          isStopping = true;
          process.stop(graceMs);
        },
      };
    },
  };
}
