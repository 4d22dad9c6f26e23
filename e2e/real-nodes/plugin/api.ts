/**
 * A minimal API client for the stand-in plugin. It shares no code with the product, so a bug there cannot hide on both
 * sides.
 */
import type { PluginSettings } from './settings.ts';

export interface Api {
  /** Undefined when there is no such object. */
  get<T>(path: string): Promise<T | undefined>;
  send(method: 'POST' | 'PATCH', path: string, body: object): Promise<void>;
}

export function connect({ server, token }: PluginSettings): Api {
  async function request(method: string, path: string, body?: object): Promise<Response> {
    const type = method === 'PATCH' ? 'application/merge-patch+json' : 'application/json';
    const response = await fetch(server + path, {
      method,
      headers: { authorization: `Bearer ${token}`, 'content-type': type },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(10_000),
    });
    if (response.ok || (method === 'GET' && response.status === 404)) return response;
    throw new Error(`${method} ${path}: ${await response.text()}`);
  }
  return {
    async get<T>(path: string): Promise<T | undefined> {
      const response = await request('GET', path);
      const body = await response.json();
      return response.ok ? (body as T) : undefined;
    },
    async send(method: string, path: string, body: object): Promise<void> {
      await (await request(method, path, body)).arrayBuffer();
    },
  };
}
