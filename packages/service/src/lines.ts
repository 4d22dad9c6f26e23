const NEWLINE = 0x0a;

export interface LineHandlers {
  readonly onLine: (line: string) => void;
  /** Called once for a line that passes the cap. That line is dropped, and reading resumes after it. */
  readonly onOverflow: () => void;
}

/** Cuts a byte stream into lines. It decodes only whole lines, so a chunk may end inside a character. */
export class LineSplitter {
  readonly #maxBytes: number;
  readonly #handlers: LineHandlers;
  #parts: Buffer[] = [];
  #size = 0;

  constructor(maxBytes: number, handlers: LineHandlers) {
    this.#maxBytes = maxBytes;
    this.#handlers = handlers;
  }

  push(chunk: Buffer): void {
    let start = 0;
    for (let end = chunk.indexOf(NEWLINE); end !== -1; end = chunk.indexOf(NEWLINE, start)) {
      this.#keep(chunk.subarray(start, end));
      this.flush();
      start = end + 1;
    }
    if (start < chunk.length) this.#keep(chunk.subarray(start));
  }

  /** Ends the current line, as at the end of a stream that lacks its last newline. */
  flush(): void {
    const [first, ...rest] = this.#parts;
    this.#parts = [];
    this.#size = 0;
    const line = (first && rest.length > 0 ? Buffer.concat([first, ...rest]) : first)?.toString();
    if (line) this.#handlers.onLine(line);
  }

  #keep(part: Buffer): void {
    if (this.#size > this.#maxBytes) return;
    this.#size += part.length;
    if (this.#size <= this.#maxBytes) {
      this.#parts.push(part);
      return;
    }
    this.#parts = [];
    this.#handlers.onOverflow();
  }
}
