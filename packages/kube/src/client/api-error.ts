import * as v from 'valibot';

const statusSchema = v.object({
  reason: v.optional(v.string(), ''),
  message: v.optional(v.string(), ''),
  code: v.optional(v.number()),
  details: v.optional(
    v.object({
      name: v.optional(v.string()),
      causes: v.optional(v.array(v.object({ field: v.optional(v.string()) }))),
      retryAfterSeconds: v.optional(v.number()),
    }),
  ),
});

/** An answer of the API server other than success. `toApiError` reads what it means, so that no caller needs its text. */
export class ApiError extends Error {
  readonly code: number;
  readonly reason: string;
  readonly retryAfterMs: number | undefined;

  constructor(code: number, reason: string, message: string, retryAfterMs?: number) {
    super(message);
    this.code = code;
    this.reason = reason;
    this.retryAfterMs = retryAfterMs;
  }
}

export interface Failure {
  readonly code: number;
  /** A Status object, or whatever a proxy sent instead. */
  readonly body: unknown;
  readonly retryAfter?: string | undefined;
  readonly wasJsonPatch?: boolean;
}

const LONGEST_RETRY_AFTER_SECONDS = 300;

export function toApiError({ code, body, retryAfter, wasJsonPatch }: Failure): ApiError {
  const parsed = v.safeParse(statusSchema, body);
  const status = parsed.success ? parsed.output : undefined;
  const message = status?.message || `HTTP ${code}${typeof body === 'string' ? ` ${body.slice(0, 200).trim()}` : ''}`;
  // A failed `test` is a 422 like a validation error, but only a validation error lists causes.
  if (wasJsonPatch && code === 422 && !status?.details?.causes?.length) return new ApiError(code, 'Conflict', message);
  if (code === 422 && status?.details?.causes?.some(({ field }) => field === 'metadata.uid')) {
    return new ApiError(code, 'Replaced', message);
  }
  // The server passes these two on from its storage layer, and only their text tells them from other errors.
  if (code === 409 && /UID in precondition|uid mismatch/.test(message)) return new ApiError(code, 'Replaced', message);
  if (code === 500 && /request is too large|message larger than max/.test(message)) {
    return new ApiError(413, 'RequestEntityTooLarge', message);
  }
  const seconds = Number(retryAfter ?? status?.details?.retryAfterSeconds);
  const retryAfterMs = seconds >= 0 ? Math.min(seconds, LONGEST_RETRY_AFTER_SECONDS) * 1000 : undefined;
  // A server that does not serve the route, as for a moment after a CRD changes, says NotFound too but names no object.
  const reason = status?.reason === 'NotFound' && !status.details?.name ? '' : status?.reason;
  return new ApiError(status?.code ?? code, reason ?? '', message, retryAfterMs);
}

export function hasCode(error: unknown, ...codes: readonly number[]): error is ApiError {
  return error instanceof ApiError && codes.includes(error.code);
}

/** The API server itself says that there is no such object. A proxy with nowhere to send a request answers 404 too. */
export function isAbsent(error: unknown): boolean {
  return hasCode(error, 404) && error.reason === 'NotFound';
}

/** Someone else wrote first. */
export function isConflict(error: unknown): boolean {
  return error instanceof ApiError && (error.code === 409 || error.reason === 'Conflict');
}

/** A write names the UID that it means, and the name now belongs to another object. */
export function isReplaced(error: unknown): boolean {
  return error instanceof ApiError && error.reason === 'Replaced';
}

/** The write was planned from a view that is out of date: read again and plan again, without a complaint. */
export function isStale(error: unknown): boolean {
  return isConflict(error) || isReplaced(error) || hasCode(error, 404);
}

/** The server understood and said no; sending the same again soon will not help. */
export function isRefusal(error: unknown): error is ApiError {
  return hasCode(error, 400, 403, 413, 422) && !isStale(error);
}

export function retryAfterOf(error: unknown): number {
  return (error instanceof ApiError && error.retryAfterMs) || 0;
}

/** A refusal needs an operator. Other errors are transient, so they are logged as warnings and retried. */
export function severityOf(error: unknown): 'error' | 'warn' {
  return isRefusal(error) ? 'error' : 'warn';
}
