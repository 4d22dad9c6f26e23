import type { OutputStream } from '../output.ts';
import type { Options } from '../session.ts';
import { type Style, styleFor } from './style.ts';
import { toYaml } from './yaml.ts';

/** Writes documents to one stream, in the form that `-o` asks for. */
export class Printer {
  readonly style: Style;
  readonly isForMachines: boolean;
  readonly #stream: OutputStream;
  readonly format: Options['output'];
  #hasPrinted = false;

  constructor(stream: OutputStream, output: Options['output']) {
    this.style = styleFor(stream, process.env, output === 'wide');
    this.isForMachines = output === 'json' || output === 'yaml';
    this.#stream = stream;
    this.format = output;
  }

  print<T extends object>(document: T, draw: (document: T, style: Style) => readonly string[]): void {
    if (this.format === 'json') this.#stream.write(`${JSON.stringify(document, undefined, 2)}\n`);
    else if (this.format === 'yaml') this.#stream.write(`${this.#hasPrinted ? '---\n' : ''}${toYaml(document)}`);
    else this.lines(draw(document, this.style));
    this.#hasPrinted = true;
  }

  lines(lines: readonly string[]): void {
    if (lines.length > 0) this.#stream.write(`${lines.join('\n')}\n`);
  }
}
