import { isDnsLabel } from '@compute-domains/api/names';
import { parseDuration } from '@compute-domains/service/duration';
import { messageOf, UsageError } from '@compute-domains/service/errors';
import { integerIn, oneOf, textThat } from '@compute-domains/service/flags';
import { VERSION } from '@compute-domains/service/version';
import { Command, CommanderError } from 'commander';
import { examplesOf, overview } from './examples.ts';
import { parseSubject, type Subject } from './read/subject.ts';

const OUTPUT_FORMATS = ['json', 'yaml', 'wide', 'name'] as const;

export interface Options {
  readonly namespace?: string;
  readonly allNamespaces?: boolean;
  readonly kubeconfig?: string;
  readonly context?: string;
  readonly cluster?: string;
  readonly user?: string;
  readonly as?: string;
  readonly asGroup?: readonly string[];
  readonly asUid?: string;
  readonly output?: (typeof OUTPUT_FORMATS)[number];
  readonly driverNamespace?: string;
  /** In milliseconds. */
  readonly requestTimeout?: number;
}

export interface ListRequest {
  readonly command: 'list';
  readonly selector: string | undefined;
  readonly watch: boolean;
  readonly headers: boolean;
}

export interface StatusRequest {
  readonly command: 'status';
  readonly subject: Subject;
  readonly watch: boolean;
}

export interface WaitRequest {
  readonly command: 'wait';
  readonly subject: Subject;
  readonly nodes: number;
  readonly timeoutMs: number;
}

export interface RacksRequest {
  readonly command: 'racks';
  readonly rack: string | undefined;
  readonly selector: string | undefined;
}

export interface BundleRequest {
  readonly command: 'bundle';
  readonly subject: Subject;
  readonly file: string | undefined;
  readonly logNodes: number;
}

export type Request =
  | ListRequest
  | StatusRequest
  | WaitRequest
  | RacksRequest
  | BundleRequest
  | { readonly command: 'why'; readonly subject: Subject }
  | { readonly command: 'doctor' }
  | { readonly command: 'version'; readonly clientOnly: boolean };

export interface Invocation {
  readonly request: Request;
  readonly options: Options;
}

const DEFAULT_TIMEOUT = '5m';
/** Two racks of 18. */
const DEFAULT_LOG_NODES = 36;
const DOMAIN_OR_USER = "a domain's name or UID, or what uses it, such as job/NAME or pod/NAME";
const namespaceName = textThat(isDnsLabel, 'a valid namespace');
const count = integerIn(0, 1_000_000);

export function outputFormatsOf(command: string): string[] {
  return OUTPUT_FORMATS.filter((format) => format !== 'name' || command === 'list');
}

/** Returns undefined when it has printed the help or the version instead. */
export function parseArguments(args: readonly string[], print: (text: string) => void): Invocation | undefined {
  let request: Request | undefined;
  const program = declareProgram(print, (given) => {
    request = given;
  });
  try {
    program.parse(args.length > 0 ? spelledOut(args) : ['--help'], { from: 'user' });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    if (error.exitCode === 0) return undefined;
    const commands = program.commands.map((command) => command.name()).join(', ');
    if (error.code === 'commander.help') throw new UsageError(`give a command: ${commands}`);
    throw new UsageError(error.message.replace(/^error: /, '').replace('\n(Did', ' (did'));
  }
  const options = program.opts<Options>();
  if (request && options.output) flag('-o', oneOf(outputFormatsOf(request.command)))(options.output);
  return request && { request, options };
}

/** kubectl also reads `-n=team` as `-n team`, and takes `=true` and `=false` after a switch. */
export function spelledOut(args: readonly string[]): string[] {
  return args.flatMap((arg) => {
    const [, name, value] = /^(-[Aw]|--(?:all-namespaces|watch|no-headers|client))=(true|false)$/.exec(arg) ?? [];
    if (name) return value === 'true' ? name : [];
    return /^(-[nol])=(.*)$/s.exec(arg)?.slice(1) ?? arg;
  });
}

export function declareProgram(print: (text: string) => void, onRequest: (request: Request) => void): Command {
  const program = new Command('kubectl computedomain')
    .description('Shows whether a ComputeDomain and its job are ready, and why not.')
    .version(VERSION, '--version', "print the plugin's version")
    .exitOverride()
    .configureOutput({ writeOut: print, writeErr: () => {} })
    .configureHelp({ showGlobalOptions: true })
    .option('-n, --namespace <name>', "the namespace to look in (default: the context's)", flag('-n', namespaceName))
    .option('-A, --all-namespaces', 'look in every namespace')
    .option('-o, --output <format>', 'json, yaml or wide; for list also name', flag('-o', oneOf(OUTPUT_FORMATS)))
    .option('--kubeconfig <path>', 'the kubeconfig to use (default: KUBECONFIG, then ~/.kube/config)')
    .option('--context <name>', 'the kubeconfig context to use')
    .option('--cluster <name>', 'the kubeconfig cluster to use')
    .option('--user <name>', 'the kubeconfig user to use')
    .option('--as <user>', 'act as this user or service account')
    .option('--as-group <group>', 'act as a member of this group; may be repeated', repeatable)
    .option('--as-uid <uid>', 'act as this UID')
    .option(
      '--driver-namespace <name>',
      'where the daemon pods run (default: found by itself)',
      flag('--driver-namespace', namespaceName),
    )
    .option(
      '--request-timeout <duration>',
      'how long one request may take; a bare number is seconds, and 0 is no limit (default: 30s)',
      flag('--request-timeout', parseRequestTimeout),
    )
    .addHelpText('after', overview());
  declareCommands(program, onRequest);
  for (const command of program.commands) command.addHelpText('after', examplesOf(command.name()));
  return program;
}

interface Flags {
  readonly selector?: string;
  readonly watch?: boolean;
  readonly headers?: boolean;
  readonly nodes?: number;
  readonly timeout?: number;
  readonly file?: string;
  readonly logNodes?: number;
  readonly client?: boolean;
}

function declareCommands(program: Command, onRequest: (request: Request) => void): void {
  program
    .command('list')
    .alias('ls')
    .description('list domains with their readiness')
    .option('-l, --selector <labels>', 'only the domains with these labels, such as team=vision')
    .option('-w, --watch', 'go on, and print a row whenever a domain changes')
    .option('--no-headers', 'leave out the header')
    .action(({ selector, watch = false, headers = true }: Flags) =>
      onRequest({ command: 'list', selector, watch, headers }),
    );
  program
    .command('status')
    .argument('<name>', DOMAIN_OR_USER)
    .description('draw a domain: a row per clique, a cell per index')
    .option('-w, --watch', 'go on, and draw it again whenever it changes')
    .action((name: string, { watch = false }: Flags) =>
      onRequest({ command: 'status', subject: domainOrUser(name), watch }),
    );
  program
    .command('why')
    .argument('<subject>', "a domain's name or UID, pod/NAME, job/NAME, node/NAME, or another workload as KIND/NAME")
    .description('say why a domain, job, pod or node waits, and what to do next')
    .action((subject: string) => onRequest({ command: 'why', subject: parseSubject(subject) }));
  program
    .command('wait')
    .argument('<name>', DOMAIN_OR_USER)
    .description("wait until a domain is Ready, or a job's pods run in theirs")
    .option('--nodes <count>', 'also wait until this many nodes are ready', flag('--nodes', count))
    .option(
      '--timeout <duration>',
      `give up after this long; 0 checks once, a negative value never gives up (default: ${DEFAULT_TIMEOUT})`,
      flag('--timeout', parseDuration),
    )
    .action((name: string, { nodes = 0, timeout = parseDuration(DEFAULT_TIMEOUT) }: Flags) =>
      onRequest({ command: 'wait', subject: domainOrUser(name), nodes, timeoutMs: timeout < 0 ? Infinity : timeout }),
    );
  program
    .command('racks')
    .argument('[rack]', 'list every node of one rack: its ID, the start of that, or one of its nodes')
    .description('draw every NVLink partition, and who uses its nodes')
    .option('-l, --selector <labels>', 'only the nodes with these labels')
    .action((rack: string | undefined, { selector }: Flags) => onRequest({ command: 'racks', rack, selector }));
  program
    .command('bundle')
    .argument('<name>', DOMAIN_OR_USER)
    .description("archive a domain's objects, events and logs for a bug report")
    .option('--file <path>', 'the archive to create, or - for stdout (default: computedomain-NAME-TIME.tar.gz)')
    .option(
      '--log-nodes <count>',
      `take the logs of this many nodes, those in trouble first (default: ${DEFAULT_LOG_NODES})`,
      flag('--log-nodes', count),
    )
    .action((name: string, { file, logNodes = DEFAULT_LOG_NODES }: Flags) =>
      onRequest({ command: 'bundle', subject: domainOrUser(name), file: file || undefined, logNodes }),
    );
  program
    .command('doctor')
    .description('check the installation')
    .action(() => onRequest({ command: 'doctor' }));
  program
    .command('version')
    .description('print the versions of the plugin, the controller and Kubernetes')
    .option('--client', "print only the plugin's, without contacting the cluster")
    .action(({ client = false }: Flags) => onRequest({ command: 'version', clientOnly: client }));
}

function flag<T>(name: string, parse: (text: string) => T): (text: string) => T {
  return (text) => {
    try {
      return parse(text);
    } catch (error) {
      throw new UsageError(`${name}: ${messageOf(error)}`);
    }
  };
}

function repeatable(text: string, earlier: readonly string[] = []): string[] {
  return [...earlier, text];
}

function parseRequestTimeout(text: string): number {
  const ms = parseDuration(/^\d+$/.test(text) ? `${text}s` : text);
  if (ms < 0) throw new Error(`${JSON.stringify(text)} is negative`);
  return ms || Infinity;
}

function domainOrUser(text: string): Subject {
  const subject = parseSubject(text);
  if (subject.kind === 'node')
    throw new UsageError(`for a node, use "why node/${subject.name}" or "racks ${subject.name}"`);
  return subject;
}
