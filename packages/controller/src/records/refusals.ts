import { hasCode, isRefusal } from '@compute-domains/kube/client/api-error';
import type { Logger } from '@compute-domains/service/log';

/** How long to leave the API server alone after it has refused a record. */
export const RETRY_REFUSED_MS = 60_000;

/** Records are an extra. Where their CRD is absent or they are forbidden, the controller says so once and works on. */
export class RecordRefusals {
  readonly #log: Logger;
  readonly #said = new Set<number>();

  constructor(log: Logger) {
    this.#log = log;
  }

  /** Throws any error but a refusal again. */
  note(error: unknown): void {
    if (!isRefusal(error) && !hasCode(error, 404)) throw error;
    // The records of a namespace go with it, and so do its jobs.
    if (this.#said.has(error.code) || /because it is being terminated|^namespaces ".*" not found/.test(error.message))
      return;
    this.#said.add(error.code);
    const advice = error.code === 404 ? "the CRD of JobRecords is not installed; install the chart's" : error.message;
    this.#log.warn('cannot keep job records; all else works on', { error: advice });
  }
}
