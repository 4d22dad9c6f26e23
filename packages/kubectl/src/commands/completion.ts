/**
 * Shell completion. kubectl runs the program of this name on the PATH with the words typed so far, and reads a candidate
 * from each line and a directive for the shell from the last.
 */
import { DOMAINS, RACK_LABEL } from '@compute-domains/api/names';
import { Kubeconfig } from '@compute-domains/kube/client/kubeconfig';
import { NODES, type Resource } from '@compute-domains/kube/client/resource';
import type { Environment } from '@compute-domains/service/flags';
import type { Command, Option } from 'commander';
import { kubeconfigFor, type Options, openSession } from '../session.ts';
import { parseMeta } from '../state/metadata.ts';
import { namespacedResource } from '../state/owner.ts';
import { parseSubject } from '../state/subject.ts';
import { declareProgram, outputFormatsOf, spelledOut } from './program.ts';

export const COMPLETER_NAME = 'kubectl_complete-computedomain';

/** The directives of Cobra, kubectl's command-line library. */
const DIRECTIVE = { files: 0, noFiles: 4, noFilesAndNoSpace: 6 } as const;
/** The shell is frozen while it waits. */
const REQUEST_TIMEOUT_MS = 3000;

const NAMESPACES: Resource = { apiVersion: 'v1', kind: 'Namespace', plural: 'namespaces' };
const USUAL_KINDS = ['pod', 'job', 'node', 'jobset', 'leaderworkerset', 'mpijob', 'statefulset', 'deployment'];

/** Where the cursor is. */
interface Position {
  readonly program: Command;
  readonly command: Command | undefined;
  /** The flag whose value is being typed. */
  readonly flag: Option | undefined;
  readonly operands: readonly string[];
  readonly options: Options;
  readonly typed: string;
}

export async function complete(args: readonly string[], env: Environment): Promise<string> {
  let candidates: string[] = [];
  try {
    const position = locate(args);
    if (position.flag?.flags.endsWith('<path>')) return `:${DIRECTIVE.files}\n`;
    candidates = (await candidatesAt(position, env)).filter((candidate) => candidate.startsWith(position.typed));
  } catch {
    // An error message would land in the middle of the line that is being typed. Running the command reports it.
  }
  const goesOn = candidates.length > 0 && candidates.every((candidate) => candidate.endsWith('/'));
  return [...new Set(candidates), `:${goesOn ? DIRECTIVE.noFilesAndNoSpace : DIRECTIVE.noFiles}\n`].join('\n');
}

function locate(args: readonly string[]): Position {
  const ignore = (): void => {};
  const program = declareProgram(ignore, ignore);
  const last = args.at(-1) ?? '';
  // The shell wants only the value of `--flag=value`.
  const [, joinedFlag, typed = last] = /^(--?[\w-]+)=(.*)$/s.exec(last) ?? [];
  const words = [...spelledOut(args.slice(0, -1)), ...(joinedFlag ? [joinedFlag] : [])];
  const flag = [program, ...program.commands]
    .flatMap(({ options }) => options)
    .find(({ required, short, long }) => required && words.length > 0 && [short, long].includes(words.at(-1)));
  const { operands, unknown } = program.parseOptions(flag ? words.slice(0, -1) : words);
  const [name = '', ...rest] = operands;
  const command = program.commands.find((known) => [known.name(), ...known.aliases()].includes(name));
  const given = command ? command.parseOptions([...rest, ...unknown]).operands : operands;
  return { program, command, flag, operands: given, options: program.opts<Options>(), typed };
}

async function candidatesAt(position: Position, env: Environment): Promise<string[]> {
  const { program, command, flag, operands, options, typed } = position;
  const namesOf = (resource: Resource, labelSelector?: string): Promise<string[]> =>
    listNames(resource, labelSelector, options, env);
  const setting = flag?.name();
  if (setting === 'output') return outputFormatsOf(command?.name() ?? 'list');
  if (setting === 'namespace' || setting === 'driver-namespace') return namesOf(NAMESPACES);
  if (setting === 'context' || setting === 'cluster' || setting === 'user') {
    return new Kubeconfig(kubeconfigFor(options, env)).namesOf(setting);
  }
  if (flag) return [];
  if (typed.startsWith('-')) {
    return [...(command?.options ?? []), ...program.options].map(({ long, description }) => `${long}\t${description}`);
  }
  if (!command && (operands.length === 0 || operands.join() === 'help')) {
    return program.commands.map((known) => `${known.name()}\t${known.description()}`);
  }
  if (operands.length > 0 || !command?.registeredArguments.length) return [];
  if (['racks', 'check'].includes(command.name())) return namesOf(NODES, RACK_LABEL);
  const [, prefix] = /^([^/]+\/)/.exec(typed) ?? [];
  if (!prefix && command.name() !== 'why') return namesOf(DOMAINS);
  if (!prefix) return [...(await namesOf(DOMAINS).catch(() => [])), ...USUAL_KINDS.map((kind) => `${kind}/`)];
  const { kind } = parseSubject(`${prefix}any`);
  const resource = kind === 'domain' ? DOMAINS : kind === 'node' ? NODES : namespacedResource(kind);
  return resource ? (await namesOf(resource)).map((name) => prefix + name) : [];
}

/** With a label, its values come before the names of the objects that have it. */
async function listNames(
  resource: Resource,
  label: string | undefined,
  options: Options,
  env: Environment,
): Promise<string[]> {
  const session = await openSession({ ...options, requestTimeout: REQUEST_TIMEOUT_MS }, env, false);
  const namespace = resource === NODES || resource === NAMESPACES ? undefined : session.namespace;
  try {
    const { items } = await session.client.list(
      { resource, namespace, labelSelector: label, metadataOnly: true },
      parseMeta,
    );
    return [...items.flatMap(({ labels }) => labels?.[label ?? ''] || []), ...items.map(({ name }) => name)];
  } finally {
    session.client.close();
  }
}
