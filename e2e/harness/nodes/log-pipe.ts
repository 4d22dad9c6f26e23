import { constants, openSync } from 'node:fs';
import { Socket } from 'node:net';
import path from 'node:path';
import { createInterface } from 'node:readline';
import { onTestFinished } from 'vitest';
import { BASE_PATH } from '../paths.ts';
import { outputOf } from '../processes/child.ts';
import type { SimNode } from './sim-node.ts';

export interface LogPipe {
  /** Starts to read. The returned list grows with each line. */
  read(): string[];
}

/** Sends the stderr of the node's next containers into a pipe that nobody reads yet, as when a container runtime hangs. */
export async function clogLogPipe(node: SimNode): Promise<LogPipe> {
  const file = path.join(node.dir, 'stderr');
  await outputOf({ command: 'mkfifo', args: [file], env: { PATH: BASE_PATH } });
  // Opened for writing too, so that the open does not wait for a writer and the pipe outlasts each container.
  const fd = openSync(file, constants.O_RDWR | constants.O_NONBLOCK);
  node.launcher = ({ command, args, env }) => ({
    command: '/bin/sh',
    args: ['-c', 'exec "$@" 2>"$0"', file, command, ...args],
    env,
  });
  let reader: Socket | undefined;
  const open = (): Socket => {
    reader ??= new Socket({ fd, writable: false });
    return reader;
  };
  onTestFinished(() => void open().destroy());
  return {
    read(): string[] {
      const lines: string[] = [];
      createInterface({ input: open() }).on('line', (line) => lines.push(line));
      return lines;
    },
  };
}
