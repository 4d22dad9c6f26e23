import { writeFileSync } from 'node:fs';
import { Socket } from 'node:net';
import type { Writable } from 'node:stream';
import { codeOf, fileFault, UsageError } from '@compute-domains/service/errors';

type StandardStream = Writable & { readonly fd: number; readonly isTTY?: boolean; readonly columns?: number };

export interface Streams {
  readonly stdout: OutputStream;
  readonly stderr: OutputStream;
}

/** Stdout or stderr, for a command that must fail when its output is lost. */
export class OutputStream {
  readonly isTTY: boolean | undefined;
  readonly columns: number | undefined;
  readonly #name: string;
  readonly #stream: StandardStream;
  #lastWrite: Promise<void> = Promise.resolve();
  #error: unknown;

  constructor(name: string, stream: StandardStream) {
    this.isTTY = stream.isTTY;
    this.columns = stream.columns;
    this.#name = name;
    this.#stream = stream;
    // A failed write is reported to its callback and also as an event, which would crash the process if unheard.
    stream.on('error', () => {});
  }

  /** Throws if this write or an earlier one is known to have failed. A pipe or a terminal tells only later. */
  write(text: string | Uint8Array): void {
    if (this.#error === undefined) {
      if (this.#stream instanceof Socket) this.#writeToSocket(text);
      else this.#writeToFile(text);
    }
    this.#throwIfFailed();
  }

  /** Waits, however slow the reader is, until all that was written has left the process. Throws if it could not. */
  async flush(): Promise<void> {
    await this.#lastWrite;
    this.#throwIfFailed();
  }

  /** False once a write has shown that the reader has gone, as `head` does. */
  async isRead(): Promise<boolean> {
    await this.flush();
    return this.#error === undefined;
  }

  /** To Node, pipes and terminals are sockets too. */
  #writeToSocket(text: string | Uint8Array): void {
    this.#lastWrite = new Promise((resolve) => {
      this.#stream.write(text, (error) => {
        if (error) this.#error ??= error;
        resolve();
      });
    });
  }

  /** When a disk fills up in the middle of a write, Node's own stream drops the rest and reports success. */
  #writeToFile(text: string | Uint8Array): void {
    try {
      writeFileSync(this.#stream.fd, text);
    } catch (error) {
      this.#error = error;
    }
  }

  #throwIfFailed(): void {
    // `| head` closes the pipe on purpose. The command still ends with its own verdict, which `pipefail` scripts need.
    if (this.#error === undefined || codeOf(this.#error) === 'EPIPE') return;
    throw new UsageError(`cannot write to ${this.#name}: ${fileFault(this.#error)}`);
  }
}
