import { isDnsLabel } from '@compute-domains/api/names';
import { parseDuration } from '@compute-domains/service/duration';
import { UsageError } from '@compute-domains/service/errors';
import { oneOf, textThat } from '@compute-domains/service/flags';
import { VERSION } from '@compute-domains/service/version';
import { Command as Commander, CommanderError } from 'commander';
import type { Options } from '../session.ts';
import { bundleCommand } from './bundle.ts';
import { checkCommand } from './check.ts';
import { type Command, flag } from './command.ts';
import { doctorCommand } from './doctor.ts';
import { listCommand } from './list.ts';
import { racksCommand } from './racks.ts';
import { statusCommand } from './status.ts';
import { versionCommand } from './version.ts';
import { waitCommand } from './wait.ts';
import { whyCommand } from './why.ts';

export const COMMANDS: readonly Command[] = [
  whyCommand,
  listCommand,
  statusCommand,
  racksCommand,
  waitCommand,
  checkCommand,
  bundleCommand,
  doctorCommand,
  versionCommand,
];
const IN_OVERVIEW = 4;

export interface Invocation {
  readonly command: Command;
  readonly flags: object;
  readonly options: Options;
}

export function outputFormatsOf(command: string): string[] {
  return ['json', 'yaml', 'wide', ...(command === 'list' ? ['name'] : [])];
}

/** Returns undefined when it has printed the help or the version instead. */
export function parseArguments(args: readonly string[], print: (text: string) => void): Invocation | undefined {
  let invocation: Invocation | undefined;
  const program = declareProgram(print, (given) => {
    invocation = given;
  });
  try {
    program.parse(args.length > 0 ? spelledOut(args) : ['--help'], { from: 'user' });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    if (error.exitCode === 0) return undefined;
    if (error.code === 'commander.help')
      throw new UsageError(`give a command: ${COMMANDS.map(({ name }) => name).join(', ')}`);
    throw new UsageError(error.message.replace(/^error: /, '').replace('\n(Did', ' (did'));
  }
  const { command, options } = invocation ?? {};
  if (command && options?.output) flag('-o', '', oneOf(outputFormatsOf(command.name))).parseArg?.(options.output, '');
  return invocation;
}

/** kubectl also reads `-n=team` as `-n team`, and takes `=true` and `=false` after a switch. */
export function spelledOut(args: readonly string[]): string[] {
  return args.flatMap((arg) => {
    const [, name, value] = /^(-[Aw]|--(?:all-namespaces|watch|no-headers|client))=(true|false)$/.exec(arg) ?? [];
    if (name) return value === 'true' ? name : [];
    return /^(-[nol])=(.*)$/s.exec(arg)?.slice(1) ?? arg;
  });
}

export function declareProgram(
  print: (text: string) => void,
  onInvocation: (invocation: Invocation) => void,
): Commander {
  const namespace = textThat(isDnsLabel, 'a valid namespace');
  const timeout = 'how long one request may take; a bare number is seconds, and 0 is no limit (default: 30s)';
  const program = new Commander('kubectl computedomain')
    .description('Shows whether a ComputeDomain and its job are ready, and why not.')
    .version(VERSION, '--version', "print the kubectl plugin's version")
    .exitOverride()
    .configureOutput({ writeOut: print, writeErr: () => {} })
    .configureHelp({ showGlobalOptions: true })
    .addOption(flag('-n, --namespace <name>', "the namespace to look in (default: the context's)", namespace))
    .option('-A, --all-namespaces', 'look in every namespace')
    .option('-o, --output <format>', 'json, yaml or wide; for list also name')
    .option('--kubeconfig <path>', 'the kubeconfig to use (default: KUBECONFIG, then ~/.kube/config)')
    .option('--context <name>', 'the kubeconfig context to use')
    .option('--cluster <name>', 'the kubeconfig cluster to use')
    .option('--user <name>', 'the kubeconfig user to use')
    .option('--as <user>', 'act as this user or service account')
    .option('--as-group <group>', 'act as a member of this group; may be repeated', (text, earlier: string[] = []) => [
      ...earlier,
      text,
    ])
    .option('--as-uid <uid>', 'act as this UID')
    .addOption(flag('--driver-namespace <name>', 'where the daemon pods run (default: found by itself)', namespace))
    .addOption(flag('--request-timeout <duration>', timeout, parseRequestTimeout))
    .addHelpText('after', drawExamples(COMMANDS.slice(0, IN_OVERVIEW).flatMap(({ examples }) => examples.slice(0, 1))))
    .addHelpText('after', '\nShell completion: link this program as kubectl_complete-computedomain on PATH.')
    .addHelpText('after', 'Exit codes: 0 healthy or done; 1 a fault, or timed out; 2 no answer.');
  for (const command of COMMANDS) {
    const { name, alias, description, argument, flags = [], examples } = command;
    const declared = program.command(name).description(description).addHelpText('after', drawExamples(examples));
    if (alias) declared.alias(alias);
    if (argument) declared.addArgument(argument);
    for (const option of flags) declared.addOption(option);
    declared.action((value) => {
      const flags = { ...declared.opts(), ...(argument && { [argument.name()]: value }) };
      onInvocation({ command, flags, options: program.opts<Options>() });
    });
  }
  return program;
}

function drawExamples(examples: Command['examples']): string {
  return `\nExamples:\n${examples.map(([purpose, words]) => `  # ${purpose}\n  kubectl computedomain ${words}`).join('\n\n')}`;
}

function parseRequestTimeout(text: string): number {
  const ms = parseDuration(/^\d+$/.test(text) ? `${text}s` : text);
  if (ms < 0) throw new Error(`${JSON.stringify(text)} is negative`);
  return ms || Infinity;
}
