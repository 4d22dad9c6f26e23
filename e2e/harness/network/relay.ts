import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Server, type Socket } from 'node:net';
import { FaultLog } from '../history/fault-log.ts';

/** A TCP relay that can delay, hold, cut and silence what passes through it. It never looks inside. */
export class Relay {
  readonly faults: FaultLog = new FaultLog();
  readonly #server: Server;
  readonly #upstream: { host: string; port: number };
  readonly #pairs = new Set<{ sockets: Socket[]; silent: boolean }>();
  #mode: 'open' | 'held' | 'cut' | 'silent' = 'open';
  #delayMs = 0;
  #held: (() => void)[] = [];

  private constructor(upstream: { host: string; port: number }) {
    this.#upstream = upstream;
    this.#server = createServer({ noDelay: true, pauseOnConnect: true }, (client) => this.#accept(client));
  }

  /** It listens on the upstream's host, for which the API server's certificate is valid. */
  static async start(upstream: { host: string; port: number }): Promise<Relay> {
    const relay = new Relay(upstream);
    await once(relay.#server.listen({ host: upstream.host, port: 0, backlog: 4096 }), 'listening');
    return relay;
  }

  get port(): number {
    return (this.#server.address() as AddressInfo).port;
  }

  get url(): string {
    return `https://${this.#upstream.host}:${this.port}`;
  }

  /** Added to each round trip, half in each direction. */
  get delayMs(): number {
    return this.#delayMs;
  }

  set delayMs(delayMs: number) {
    this.#delayMs = delayMs;
    this.faults.end('delayed');
    if (delayMs > 0) this.faults.begin({ kind: 'delayed', delayMs });
  }

  /** How many connections wait for `open`. */
  get held(): number {
    return this.#held.length;
  }

  /** New connections wait, so that programs that started one by one can be released in the same instant. */
  hold(): void {
    this.#mode = 'held';
    this.faults.begin({ kind: 'cut' });
  }

  /** Resets all connections and refuses new ones. */
  cut(): void {
    this.#mode = 'cut';
    this.faults.begin({ kind: 'cut' });
    for (const { sockets } of this.#pairs) for (const socket of sockets) socket.destroy();
  }

  /** Drops all bytes without closing anything. The connections stay dead after `open`, as behind a NAT that forgot them. */
  silence(): void {
    this.#mode = 'silent';
    this.faults.begin({ kind: 'silenced' });
    for (const pair of this.#pairs) pair.silent = true;
  }

  /** Lets new and held connections through. */
  open(): void {
    this.#mode = 'open';
    this.faults.end('cut', 'silenced');
    for (const proceed of this.#held.splice(0)) proceed();
  }

  close(): void {
    this.cut();
    this.#server.close();
  }

  #accept(client: Socket): void {
    const pair = { sockets: [client], silent: this.#mode === 'silent' };
    this.#pairs.add(pair);
    client.on('error', () => {}).on('close', () => this.#pairs.delete(pair));
    const proceed = (): void => {
      const server = connect({ ...this.#upstream, noDelay: true }).on('error', () => {});
      pair.sockets.push(server);
      client.on('close', () => pair.silent && server.destroy());
      this.#forward(client, server, pair);
      this.#forward(server, client, pair);
      client.resume();
    };
    if (this.#mode === 'cut') client.destroy();
    else if (this.#mode === 'held') this.#held.push(proceed);
    else proceed();
  }

  #forward(from: Socket, to: Socket, pair: { silent: boolean }): void {
    // With a timer alone, a chunk could overtake an earlier one when the delay shrinks. So each also waits for the last.
    let tail: Promise<void> | undefined;
    const later = (work: () => void): void => {
      if (pair.silent) return;
      if (this.delayMs === 0 && !tail) {
        work();
        return;
      }
      const due = new Promise((resolve) => setTimeout(resolve, this.delayMs / 2));
      const next: Promise<void> = Promise.all([tail, due]).then(() => {
        work();
        if (tail === next) tail = undefined;
      });
      tail = next;
    };
    from.on('data', (chunk) => later(() => to.write(chunk))).on('close', () => later(() => to.destroySoon()));
  }
}
