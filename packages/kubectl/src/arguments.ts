import { isDnsLabel, isDnsSubdomain } from '@compute-domains/api/names';
import { parseDuration } from '@compute-domains/service/duration';
import { messageOf, UsageError } from '@compute-domains/service/errors';
import { anyText, integerIn, oneOf, positiveDuration, textThat } from '@compute-domains/service/flags';
import { VERSION } from '@compute-domains/service/version';
import { Command, CommanderError } from 'commander';

export interface Options {
  readonly namespace?: string;
  readonly allNamespaces?: boolean;
  readonly context?: string;
  readonly kubeconfig?: string;
  readonly output?: 'json' | 'yaml' | 'wide';
  readonly driverNamespace?: string;
  /** In milliseconds. */
  readonly requestTimeout?: number;
}

export interface WaitRequest {
  readonly command: 'wait';
  readonly name: string;
  readonly nodes: number;
  readonly timeoutMs: number;
}

export type Request =
  | { readonly command: 'list' }
  | { readonly command: 'doctor' }
  | { readonly command: 'status' | 'why'; readonly name: string }
  | WaitRequest;

export interface Invocation {
  readonly request: Request;
  readonly options: Options;
}

const DEFAULT_TIMEOUT = '5m';
const namespaceName = textThat(isDnsLabel, 'a valid namespace');

/** Returns undefined when it has printed the help or the version instead. */
export function parseArguments(args: readonly string[], print: (text: string) => void): Invocation | undefined {
  let request: Request | undefined;
  const program = declareProgram(print, (given) => {
    request = given;
  });
  try {
    // kubectl reads `-n=team` as `-n team`.
    const words = args.flatMap((arg) => /^(-[no])=(.*)$/s.exec(arg)?.slice(1) ?? arg);
    program.parse(words.length > 0 ? words : ['--help'], { from: 'user' });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    if (error.exitCode === 0) return undefined;
    if (error.code === 'commander.help') throw new UsageError('give a command: list, status, why, wait or doctor');
    throw new UsageError(error.message.replace(/^error: /, '').replace('\n(Did', ' (did'));
  }
  return request && { request, options: program.opts<Options>() };
}

function declareProgram(print: (text: string) => void, onRequest: (request: Request) => void): Command {
  const program = new Command('kubectl computedomain')
    .description('Shows whether a ComputeDomain is ready, and why not.')
    .version(VERSION, '--version')
    .exitOverride()
    .configureOutput({ writeOut: print, writeErr: () => {} })
    .configureHelp({ showGlobalOptions: true })
    .option('-n, --namespace <name>', "the domain's namespace (default: the context's)", flag('-n', namespaceName))
    .option('-A, --all-namespaces', 'look in every namespace')
    .option('-o, --output <format>', 'json, yaml or wide', flag('-o', oneOf(['json', 'yaml', 'wide'])))
    .option('--context <name>', 'the kubeconfig context to use', anyText)
    .option('--kubeconfig <path>', 'the kubeconfig to use (default: KUBECONFIG, then ~/.kube/config)', anyText)
    .option(
      '--driver-namespace <name>',
      'where the daemon pods run (default: found by itself)',
      flag('--driver-namespace', namespaceName),
    )
    .option(
      '--request-timeout <duration>',
      'how long one request may take (default: 30s)',
      flag('--request-timeout', positiveDuration),
    )
    .addHelpText('after', '\nExit codes: 0 done, or Ready; 1 not Ready, or a failed check; 2 no answer.');
  program
    .command('list')
    .alias('ls')
    .description('list domains with their readiness')
    .action(() => onRequest({ command: 'list' }));
  program
    .command('status <name>')
    .description('draw a domain: a row per clique, a cell per index')
    .action((name: string) => onRequest({ command: 'status', name: domainName(name) }));
  program
    .command('why <name>')
    .description('give each cause with its evidence and the next step; exit 0 only when Ready')
    .action((name: string) => onRequest({ command: 'why', name: domainName(name) }));
  program
    .command('wait <name>')
    .description('wait until a domain is Ready')
    .option('--nodes <count>', 'also wait until this many nodes are ready', flag('--nodes', integerIn(0, 1_000_000)))
    .option(
      '--timeout <duration>',
      `give up after this long; 0 checks once, a negative value never gives up (default: ${DEFAULT_TIMEOUT})`,
      flag('--timeout', parseDuration),
    )
    .action((name: string, { nodes = 0, timeout = parseDuration(DEFAULT_TIMEOUT) }: WaitFlags) =>
      onRequest({ command: 'wait', name: domainName(name), nodes, timeoutMs: timeout < 0 ? Infinity : timeout }),
    );
  program
    .command('doctor')
    .description('check the installation: CRDs, device classes, controllers and node labels')
    .action(() => onRequest({ command: 'doctor' }));
  return program;
}

interface WaitFlags {
  readonly nodes?: number;
  readonly timeout?: number;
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

/** Takes a bare name, or `<resource>/<name>` as `kubectl get -o name` prints it. */
function domainName(text: string): string {
  const name = text.replace(/^(computedomains?|cdomain)(\.resource\.nvidia\.com)?\//, '');
  if (!isDnsSubdomain(name)) throw new UsageError(`${JSON.stringify(text)} is not a valid name for a ComputeDomain`);
  return name;
}
