import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import * as http2 from 'node:http2';
import type { AddressInfo } from 'node:net';
import { Transform } from 'node:stream';
import { WINDOW_BYTES } from '@compute-domains/kube/client/http2';
import type { ControlPlane } from '../control-plane/control-plane.ts';
import { FaultLog } from '../history/fault-log.ts';
import { sinceBoot } from '../processes/proc.ts';

export interface SeenRequest {
  readonly at: number;
  readonly method: string;
  readonly path: string;
  readonly isWatch: boolean;
  readonly authorization: string | undefined;
  /** Once the API server or a rule has answered. */
  code?: number;
  /** The bodies of writes to Nodes and pods. Others are not kept. */
  nodePatch?: string;
  podPatch?: string;
}

export type Treatment =
  /** Answers in the server's place. */
  | { readonly answer: number; readonly retryAfterSeconds?: number }
  /** The stream is turned away unread, as one is that crosses the server's GOAWAY. */
  | { readonly refuse: true }
  /** The request lands, and its reply is lost. */
  | { readonly loseReply: true }
  /** The sender gets an error at once, as from a proxy that has given up, and the request lands later. */
  | { readonly landAfter: Promise<unknown> }
  /** The request waits. */
  | { readonly sendAfter: Promise<unknown> }
  /** The request lands at once, and its reply waits. */
  | { readonly replyAfter: Promise<unknown> };

export type Rule = (request: SeenRequest) => Treatment | undefined;

const UNTOUCHED = { untouched: true } as const;

interface OpenWatch {
  readonly path: string;
  readonly gate: Transform;
  readonly stream: http2.ServerHttp2Stream;
}

/** An HTTP/2 proxy in front of the API server: it records each request, and can answer, hold or lose it. */
export class Interceptor {
  readonly requests: SeenRequest[] = [];
  readonly faults: FaultLog = new FaultLog();
  readonly #plane: ControlPlane;
  readonly #server: http2.Http2SecureServer;
  readonly #rules = new Set<Rule>();
  readonly #sessions = new Set<http2.Http2Session>();
  readonly #watches = new Set<OpenWatch>();
  readonly #stalls = new Set<{ pattern: RegExp; over: Promise<void> }>();

  private constructor(plane: ControlPlane) {
    this.#plane = plane;
    this.#server = http2.createSecureServer({
      cert: readFileSync(plane.caFile),
      key: readFileSync(plane.keyFile),
      noDelay: true,
    });
    this.#server.on('session', (session) => this.#serve(session));
  }

  static async start(plane: ControlPlane): Promise<Interceptor> {
    const interceptor = new Interceptor(plane);
    await once(interceptor.#server.listen(0, plane.subnet.host), 'listening');
    return interceptor;
  }

  get port(): number {
    return (this.#server.address() as AddressInfo).port;
  }

  /** Returns the function that removes the rule. */
  intercept(rule: Rule): () => void {
    this.#rules.add(rule);
    return () => this.#rules.delete(rule);
  }

  /** Holds back the events of the matching watches, open or future, until the returned function is called. */
  stallWatches(pattern: RegExp): () => void {
    let resume = (): void => {};
    const stall = { pattern, over: new Promise<void>((resolve) => (resume = resolve)) };
    this.#stalls.add(stall);
    return () => {
      this.#stalls.delete(stall);
      resume();
    };
  }

  /**
   * Ends the matching watches with an in-stream error, and drops the events that a stall held back. Returns how many were
   * open: a program acts on its lists before its watches are open, so a scenario that counts on one must wait for it.
   */
  failWatches(pattern: RegExp, code: number): number {
    const open = [...this.#watches].filter(({ path, stream }) => pattern.test(path) && stream.writable);
    for (const { path, gate, stream } of open) {
      this.faults.note({ kind: 'failed', method: 'GET', path, retryAfterMs: 0 });
      gate.unpipe(stream);
      stream.end(`${JSON.stringify({ type: 'ERROR', object: status(code) })}\n`);
    }
    return open.length;
  }

  close(): void {
    for (const session of this.#sessions) session.destroy();
    this.#server.close();
  }

  /** One upstream connection for each client's, and each ends with the other, as if there were no proxy. */
  #serve(session: http2.ServerHttp2Session): void {
    // Node's default window would let only 64 KiB through in each turn of the harness's event loop, for all of a program's
    // watches together. On a busy machine a controller's caches would then fall far behind, with no fault to explain it.
    const upstream = http2.connect(this.#plane.server, {
      ca: readFileSync(this.#plane.caFile),
      settings: { initialWindowSize: WINDOW_BYTES },
      maxSessionMemory: 64,
    });
    upstream.once('connect', () => upstream.destroyed || upstream.setLocalWindowSize(WINDOW_BYTES));
    for (const [one, other] of [
      [session, upstream],
      [upstream, session],
    ] as const) {
      this.#sessions.add(one);
      one
        .on('error', () => {})
        .on('close', () => {
          this.#sessions.delete(one);
          other.destroy();
        });
    }
    session.on('stream', (stream, headers) => {
      stream.on('error', () => {});
      this.#handle(stream, headers, upstream).catch(() => stream.close(http2.constants.NGHTTP2_INTERNAL_ERROR));
    });
  }

  async #handle(
    stream: http2.ServerHttp2Stream,
    headers: http2.IncomingHttpHeaders,
    upstream: http2.ClientHttp2Session,
  ): Promise<void> {
    const path = decodeURIComponent(headers[':path'] ?? '');
    const request: SeenRequest = {
      at: sinceBoot(),
      method: headers[':method'] ?? '',
      path,
      isWatch: path.includes('watch=true'),
      authorization: headers.authorization,
    };
    this.requests.push(request);
    const chunks: Buffer[] = [];
    await once(
      stream.on('data', (chunk: Buffer) => chunks.push(chunk)),
      'end',
    );
    if (path.startsWith('/api/v1/nodes/')) request.nodePatch = Buffer.concat(chunks).toString();
    if (request.method === 'PATCH' && path.includes('/pods/')) request.podPatch = Buffer.concat(chunks).toString();
    const treatment =
      [...this.#rules].reduce<Treatment | undefined>((found, rule) => found ?? rule(request), undefined) ?? UNTOUCHED;
    const noteFailure = (retryAfterSeconds = 0): void =>
      this.faults.note({ kind: 'failed', method: request.method, path, retryAfterMs: retryAfterSeconds * 1000 });
    if ('answer' in treatment) {
      noteFailure(treatment.retryAfterSeconds);
      request.code = treatment.answer;
      stream.respond({
        ':status': treatment.answer,
        'content-type': 'application/json',
        'retry-after': treatment.retryAfterSeconds?.toString(),
      });
      stream.end(JSON.stringify(status(treatment.answer)));
      return;
    }
    if ('refuse' in treatment) {
      noteFailure();
      return stream.close(http2.constants.NGHTTP2_REFUSED_STREAM);
    }
    if ('landAfter' in treatment) {
      noteFailure();
      stream.close(http2.constants.NGHTTP2_INTERNAL_ERROR);
      await treatment.landAfter;
    }
    if ('sendAfter' in treatment) await this.#hold(request, treatment.sendAfter);
    const forwarded = upstream.request({ ...headers }, { endStream: chunks.length === 0 });
    forwarded.on('error', () => stream.close(http2.constants.NGHTTP2_INTERNAL_ERROR));
    if (chunks.length > 0) forwarded.end(Buffer.concat(chunks));
    const [reply] = (await once(forwarded, 'response')) as [http2.IncomingHttpHeaders];
    request.code = Number(reply[':status']);
    if ('replyAfter' in treatment) await this.#hold(request, treatment.replyAfter);
    if ('loseReply' in treatment) noteFailure();
    if ('loseReply' in treatment || stream.destroyed) {
      forwarded.destroy();
      throw new Error('the reply is lost');
    }
    stream.respond(reply);
    stream.on('close', () => forwarded.destroy());
    forwarded.pipe(request.isWatch ? this.#gate(path, stream) : stream);
  }

  async #hold({ method, path }: Pick<SeenRequest, 'method' | 'path'>, over: Promise<unknown>): Promise<void> {
    await over.finally(this.faults.begin({ kind: 'held', method, path }));
  }

  #gate(path: string, stream: http2.ServerHttp2Stream): Transform {
    const gate = new Transform({
      transform: (chunk: Buffer, _encoding, done): void => {
        const stalls = [...this.#stalls].filter(({ pattern }) => pattern.test(path));
        void Promise.all(stalls.map(({ over }) => this.#hold({ method: 'GET', path }, over))).then(() =>
          done(null, chunk),
        );
      },
    });
    const watch = { path, gate, stream };
    this.#watches.add(watch);
    stream.on('close', () => this.#watches.delete(watch));
    gate.pipe(stream);
    return gate;
  }
}

function status(code: number): object {
  return { kind: 'Status', apiVersion: 'v1', status: 'Failure', code, message: `injected ${code}` };
}

/** A rule that treats only the first few requests that match. */
export function times(count: number, matches: (request: SeenRequest) => boolean, treatment: Treatment): Rule {
  let left = count;
  return (request) => (left > 0 && matches(request) && left-- ? treatment : undefined);
}

/** Anything that could change an object, leases apart. */
export function isWrite({ method, path }: Pick<SeenRequest, 'method' | 'path'>): boolean {
  return method !== 'GET' && !path.includes('/leases');
}
