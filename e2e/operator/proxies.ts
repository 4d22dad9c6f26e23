/** Proxies that connect every client to one fixed server, whatever it asks for, and note what it asked for. */
import { once } from 'node:events';
import * as http from 'node:http';
import * as https from 'node:https';
import { type AddressInfo, connect, createServer, type Server, type Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Endpoint } from '@compute-domains/kube/client/exchange';

export interface ProxyOptions {
  readonly scheme: 'http' | 'https' | 'socks5';
  /** The address to listen on. */
  readonly host: string;
  readonly target: Endpoint;
  /** `user:password`, if the proxy demands one. */
  readonly login?: string;
  readonly tls?: https.ServerOptions;
}

export class TestProxy {
  /** Each as `host:port`. */
  readonly asked: Set<string> = new Set();
  readonly #options: ProxyOptions;
  readonly #server: Server;
  readonly #sockets = new Set<Duplex>();

  private constructor(options: ProxyOptions) {
    this.#options = options;
    const web = options.scheme === 'https' ? https.createServer({ ...options.tls }) : http.createServer();
    web.on('connect', (request, client) => this.#tunnel(request, client));
    web.on('request', (request, response) => this.#forward(request, response));
    const socks = createServer((client) => this.#socks(client).catch(() => client.destroy()));
    this.#server = options.scheme === 'socks5' ? socks : web;
    this.#server.on('connection', (socket: Socket) => this.#sockets.add(socket.on('error', () => {})));
  }

  static async start(options: ProxyOptions): Promise<TestProxy> {
    const proxy = new TestProxy(options);
    await once(proxy.#server.listen(0, options.host), 'listening');
    return proxy;
  }

  get address(): string {
    return `${this.#options.host}:${(this.#server.address() as AddressInfo).port}`;
  }

  close(): void {
    this.#server.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  #admits({ headers }: http.IncomingMessage): boolean {
    const { login } = this.#options;
    return !login || headers['proxy-authorization'] === `Basic ${Buffer.from(login).toString('base64')}`;
  }

  #tunnel(request: http.IncomingMessage, client: Duplex): void {
    if (this.#admits(request)) this.#join(client, request.url ?? '', 'HTTP/1.1 200 OK\r\n\r\n');
    else client.end('HTTP/1.1 407 Proxy Authentication Required\r\n\r\n');
  }

  #forward(request: http.IncomingMessage, response: http.ServerResponse): void {
    const { method, url = '' } = request;
    if (!this.#admits(request) || !URL.canParse(url)) return void response.writeHead(407).end();
    const { host, pathname, search } = new URL(url);
    this.asked.add(host);
    const headers = { ...request.headers, host: 'localhost' };
    const upstream = http.request({ ...this.#options.target, method, headers, path: pathname + search }, (reply) => {
      reply.pipe(response.writeHead(reply.statusCode ?? 502, reply.headers));
    });
    request.pipe(upstream.on('error', () => response.destroy()));
  }

  /** RFC 1928 and 1929. A client waits for the answer to each of its short messages, so each comes as one chunk. */
  async #socks(client: Socket): Promise<void> {
    const next = async (): Promise<Buffer> => (await once(client, 'data'))[0];
    const { login } = this.#options;
    await next();
    client.write(Buffer.from([5, login ? 2 : 0]));
    if (login) {
      const given = await next();
      const nameEnd = 2 + given.readUInt8(1);
      if (`${given.subarray(2, nameEnd)}:${given.subarray(nameEnd + 1)}` !== login) throw new Error('wrong login');
      client.write(Buffer.from([1, 0]));
    }
    const request = await next();
    const host = request[3] === 1 ? request.subarray(4, 8).join('.') : request.subarray(5, -2).toString();
    const port = request.readUInt16BE(request.length - 2);
    this.#join(client, `${host}:${port}`, Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
  }

  #join(client: Duplex, asked: string, success: string | Buffer): void {
    this.asked.add(asked);
    const server = connect(this.#options.target, () => client.write(success));
    this.#sockets.add(server);
    client.on('error', () => server.destroy()).pipe(server);
    server.on('error', () => client.destroy()).pipe(client);
  }
}
