import { oneLine } from '@compute-domains/api/text';
import { ApiError, hasCode } from '@compute-domains/kube/client/api-error';
import { codeOf, messageOf, UsageError } from '@compute-domains/service/errors';
import { isValiError } from 'valibot';

const NETWORK_FAULTS: Readonly<Record<string, string>> = {
  ECONNREFUSED: 'connection refused',
  ECONNRESET: 'the connection was reset',
  ENOTFOUND: 'its name does not resolve',
  EAI_AGAIN: 'its name does not resolve',
  EHOSTUNREACH: 'no route to it',
  ENETUNREACH: 'no route to it',
};

/** Any failure as one line that is safe for a terminal. */
export function describeFailure(error: unknown, server: string | undefined): string {
  return oneLine(explain(error, server), 1024);
}

/** Asking again would get the same answer. */
export function isFinal(error: unknown): boolean {
  return error instanceof UsageError || hasCode(error, 401, 403);
}

function explain(error: unknown, server: string | undefined): string {
  if (error instanceof UsageError || server === undefined) return messageOf(error);
  if (isValiError(error)) return `the cluster at ${server} gave an answer that cannot be read: ${error.message}`;
  if (error instanceof ApiError) {
    if (error.code === 401) return `the cluster at ${server} does not accept your credentials; log in again`;
    if (error.code === 403) return `access refused: ${error.message}`;
    return `the cluster at ${server} answered ${error.code}: ${error.message}`;
  }
  return `cannot reach the cluster at ${server}: ${NETWORK_FAULTS[codeOf(error) ?? ''] ?? messageOf(error)}`;
}
