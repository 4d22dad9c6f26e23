import type { Options } from './arguments.ts';
import type { OutputStream } from './output.ts';
import { type Style, styleFor } from './view/style.ts';
import { toYaml } from './view/yaml.ts';

/** Writes documents to one stream, in the form that `-o` asks for. */
export class Printer {
  readonly style: Style;
  readonly isForMachines: boolean;
  readonly #stream: OutputStream;
  readonly #output: Options['output'];
  #hasPrinted = false;

  constructor(stream: OutputStream, output: Options['output']) {
    this.style = styleFor(stream, process.env, output === 'wide');
    this.isForMachines = output === 'json' || output === 'yaml';
    this.#stream = stream;
    this.#output = output;
  }

  print<T extends object>(document: T, draw: (document: T, style: Style) => readonly string[]): void {
    if (this.#output === 'json') this.#stream.write(`${JSON.stringify(document, undefined, 2)}\n`);
    else if (this.#output === 'yaml') this.#stream.write(`${this.#hasPrinted ? '---\n' : ''}${toYaml(document)}`);
    else this.lines(draw(document, this.style));
    this.#hasPrinted = true;
  }

  lines(lines: readonly string[]): void {
    if (lines.length > 0) this.#stream.write(`${lines.join('\n')}\n`);
  }
}
