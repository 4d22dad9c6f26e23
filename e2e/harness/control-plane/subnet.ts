import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:net';

const LOCK_PORT = 26_000;

/** A /16 of the loopback range, so that clusters that run side by side can all use fixed ports. */
export interface Subnet {
  /** The address of the control plane. */
  readonly host: string;
  nextPodIP(): string;
  release(): void;
}

export async function claimSubnet(): Promise<Subnet> {
  for (let attempt = 1; ; attempt++) {
    const prefix = `127.${randomInt(10, 250)}`;
    const lock = createServer().unref();
    try {
      await once(lock.listen(LOCK_PORT, `${prefix}.0.1`), 'listening');
    } catch (error) {
      if (attempt === 50) throw error;
      continue;
    }
    let issued = 0;
    const nextPodIP = (): string => `${prefix}.${1 + (Math.floor(issued / 250) % 250)}.${1 + (issued++ % 250)}`;
    return { host: `${prefix}.0.1`, nextPodIP, release: () => lock.close() };
  }
}
