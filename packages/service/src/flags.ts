import { Command, CommanderError, Option } from 'commander';
import { parseDuration } from './duration.ts';
import { messageOf, UsageError } from './errors.ts';
import { VERSION } from './version.ts';

export interface Flag<T> {
  readonly name: string;
  readonly description: string;
  /** Reads the text of the flag, its variable or its default, and throws what is wrong with it. */
  readonly parse: (text: string) => T;
  /** A flag without a default is required. */
  readonly default?: string;
  /** When it is not the name in upper snake case. */
  readonly env?: string;
  /** `switch` may stand without a value. `list` may be repeated, and its values are joined with commas. */
  readonly kind?: 'switch' | 'list';
  /** Accepted for NVIDIA's manifests, and left out of the help. */
  readonly ignored?: boolean;
  /** Replaces the plain complaint about a required flag that is missing. */
  readonly whenMissing?: string;
}

export type FlagTable = Readonly<Record<string, Flag<unknown>>>;
export type FlagValues<Table extends FlagTable> = { readonly [Key in keyof Table]: ReturnType<Table[Key]['parse']> };
export type Environment = Readonly<Record<string, string | undefined>>;

export interface ProgramSpec {
  readonly name: string;
  readonly description: string;
  readonly flags: FlagTable;
  /** Subcommands and what they do. Flags may stand before or after them. */
  readonly commands?: Readonly<Record<string, string>>;
}

export interface Invocation {
  readonly command: string | undefined;
  /** Validates and returns the given flags, so that a subcommand is not refused over flags that it does not use. */
  read<Table extends FlagTable>(table: Table): FlagValues<Table>;
}

export function variableOf(flag: Flag<unknown>): string {
  return flag.env ?? flag.name.toUpperCase().replaceAll('-', '_');
}

/** Returns undefined when it has printed the help or the version instead. */
export function parseCommandLine(spec: ProgramSpec, args: readonly string[], env: Environment): Invocation | undefined {
  const flags = Object.values(spec.flags);
  const given = new Map<string, string>();
  const program = new Command(spec.name).description(spec.description).version(VERSION, '--version').exitOverride();
  program.configureOutput({ writeErr: () => {} }).configureHelp({ showGlobalOptions: true });
  for (const flag of flags) {
    const fallback = flag.default === undefined ? 'required' : `default: ${flag.default || 'none'}`;
    const syntax = `${flag.name.length === 1 ? `-${flag.name}, ` : ''}--${flag.name} <value>`;
    const help = `${flag.description} (${fallback}; env: ${variableOf(flag)})`;
    program.addOption(new Option(syntax, help).hideHelp(flag.ignored === true));
    program.on(`option:${flag.name}`, (text: string) => {
      const earlier = flag.kind === 'list' ? given.get(flag.name) : undefined;
      given.set(flag.name, earlier === undefined ? text : `${earlier},${text}`);
    });
  }
  let command: string | undefined;
  for (const [name, description] of Object.entries(spec.commands ?? {})) {
    program
      .command(name)
      .description(description)
      .action(() => {
        command = name;
      });
  }

  try {
    program.parse(
      args.map((arg) => toLongForm(arg, flags)),
      { from: 'user' },
    );
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    if (error.exitCode === 0) return undefined;
    if (error.code === 'commander.help') {
      throw new UsageError(`a command is missing: ${Object.keys(spec.commands ?? {}).join(' or ')}`);
    }
    throw new UsageError(error.message.replace(/^error: /, '').replace('\n(Did', ' (did'));
  }

  function read<Table extends FlagTable>(table: Table): FlagValues<Table> {
    const entries = Object.entries(table).map(([key, flag]) => [key, readFlag(flag, given.get(flag.name), env)]);
    return Object.fromEntries(entries) as FlagValues<Table>;
  }
  return { command, read };
}

/** Go programs take `-name` for `--name`, and a switch takes its value only after `=`. */
function toLongForm(arg: string, flags: readonly Flag<unknown>[]): string {
  const [, name, value] = /^--?([\w-]+)(=.*)?$/s.exec(arg) ?? [];
  const flag = flags.find((candidate) => candidate.name === name);
  if (!flag) return arg;
  return `--${name}${value ?? (flag.kind === 'switch' ? '=true' : '')}`;
}

function readFlag<T>(flag: Flag<T>, fromArgs: string | undefined, env: Environment): T {
  const label = `--${flag.name} (${variableOf(flag)})`;
  // Charts render an unset value as an empty variable.
  const text = (fromArgs ?? env[variableOf(flag)])?.trim() || flag.default;
  if (text === undefined) throw new UsageError(`${label} is missing${flag.whenMissing ? `: ${flag.whenMissing}` : ''}`);
  try {
    return flag.parse(text);
  } catch (error) {
    throw new UsageError(`${label}: ${messageOf(error)}`);
  }
}

export function anyText(text: string): string {
  return text;
}

export function textThat(isValid: (text: string) => boolean, expected: string): (text: string) => string {
  return (text) => {
    if (!isValid(text)) throw new Error(`${JSON.stringify(text)} is not ${expected}`);
    return text;
  };
}

export function integerIn(min: number, max: number): (text: string) => number {
  const inRange = (text: string): boolean => /^\+?\d+$/.test(text) && Number(text) >= min && Number(text) <= max;
  return (text) => Number(textThat(inRange, `a whole number from ${min} to ${max}`)(text));
}

export function positiveNumber(text: string): number {
  return Number(textThat((t) => Number.isFinite(Number(t)) && Number(t) > 0, 'a number above 0')(text));
}

export function positiveDuration(text: string): number {
  return parseDuration(textThat((t) => parseDuration(t) > 0, 'above 0')(text));
}

export function oneOf<const Choice extends string>(choices: readonly Choice[]): (text: string) => Choice {
  return (text) => {
    const choice = choices.find((candidate) => candidate === text);
    if (choice === undefined) throw new Error(`${JSON.stringify(text)} is not one of ${choices.join(', ')}`);
    return choice;
  };
}

export function optional<T>(parse: (text: string) => T): (text: string) => T | undefined {
  return (text) => (text === '' ? undefined : parse(text));
}

export function listOf<T>(parse: (text: string) => T): (text: string) => T[] {
  return (text) => [...new Set(text.split(',').map((item) => item.trim()))].filter((item) => item !== '').map(parse);
}
