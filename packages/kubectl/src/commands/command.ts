import { messageOf, UsageError } from '@compute-domains/service/errors';
import { Argument, Option } from 'commander';
import type { Streams } from '../output.ts';
import type { Printer } from '../render/printer.ts';
import type { Session } from '../session.ts';
import { parseSubject } from '../state/subject.ts';

export interface Command<Flags = never> {
  readonly name: string;
  readonly alias?: string;
  readonly description: string;
  readonly argument?: Argument;
  readonly flags?: readonly Option[];
  /** For the help. The first also stands in the overview. */
  readonly examples: readonly (readonly [purpose: string, words: string])[];
  /** Resolves to false for a negative answer. The argument is among the flags, under its own name. */
  run(flags: Flags, context: Context): Promise<boolean>;
}

export interface Context {
  connect(): Promise<Session>;
  readonly streams: Streams;
  readonly out: Printer;
  /** On stderr, so that stdout holds only what a script parses. */
  readonly notes: Printer;
}

export const SUBJECT: Argument = new Argument(
  '<subject>',
  "a domain's name or UID, pod/NAME, job/NAME, node/NAME, or another workload as KIND/NAME",
).argParser((text) => parseSubject(text));

/** A value that `parse` refuses is reported under the flag's first spelling. */
export function flag(spelling: string, description: string, parse?: (text: string) => unknown): Option {
  const option = new Option(spelling, description);
  if (!parse) return option;
  return option.argParser((text) => {
    try {
      return parse(text);
    } catch (error) {
      throw new UsageError(`${option.short ?? option.long}: ${messageOf(error)}`);
    }
  });
}
