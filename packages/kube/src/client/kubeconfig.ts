/**
 * Reads kubeconfigs by kubectl's rules. The client library's loader drops `tokenFile`, `as-groups` and extensions, and
 * refuses a whole file for a fault in an entry that is not in use.
 */
import { existsSync, readFileSync } from 'node:fs';
import path from 'node:path';
import { fileFault } from '@compute-domains/service/errors';
import { decodeText } from '@compute-domains/service/text-file';
import { boolYaml11Tag, CORE_SCHEMA, loadAll, mergeTag } from 'js-yaml';
import * as v from 'valibot';

/** Go's parser reads YAML 1.1, which has merge keys and takes `yes` for true. */
const YAML_SCHEMA = CORE_SCHEMA.withTags(mergeTag, boolYaml11Tag);

// The messages leave the value out, because it may be a secret. Go writes an unset field as null or as empty.
const word = v.string('not text');
const text = v.nullish(word, '');
const flag = v.nullish(v.boolean('neither true nor false'), false);
const listOf = <Item extends v.GenericSchema>(item: Item): v.NullishSchema<v.ArraySchema<Item, string>, () => []> =>
  v.nullish(v.array(item, 'not a list'), (): [] => []);
const NO_MAP = 'not a map';

const contextSchema = v.object({ cluster: text, user: text, namespace: text }, NO_MAP);
const clusterSchema = v.object(
  {
    server: text,
    'certificate-authority': text,
    'certificate-authority-data': text,
    'insecure-skip-tls-verify': flag,
    'tls-server-name': text,
    'proxy-url': text,
    extensions: listOf(v.object({ name: text, extension: v.optional(v.unknown()) }, NO_MAP)),
  },
  NO_MAP,
);
const execSchema = v.object(
  {
    apiVersion: text,
    command: word,
    args: listOf(word),
    env: listOf(v.object({ name: word, value: text }, NO_MAP)),
    installHint: text,
    provideClusterInfo: flag,
    interactiveMode: v.nullish(v.picklist(['', 'Never', 'IfAvailable', 'Always']), ''),
  },
  NO_MAP,
);
const userSchema = v.object(
  {
    'client-certificate': text,
    'client-certificate-data': text,
    'client-key': text,
    'client-key-data': text,
    token: text,
    tokenFile: text,
    // The JavaScript client's spelling.
    'token-file': text,
    username: text,
    password: text,
    as: text,
    'as-uid': text,
    'as-groups': listOf(word),
    'as-user-extra': v.nullish(v.record(v.string(), listOf(word), NO_MAP), {}),
    exec: v.nullish(execSchema),
    'auth-provider': v.nullish(v.object({ name: word, config: v.optional(v.unknown()) }, NO_MAP)),
  },
  NO_MAP,
);
export type Cluster = v.InferOutput<typeof clusterSchema>;
export type User = v.InferOutput<typeof userSchema>;
export type Exec = v.InferOutput<typeof execSchema>;

const entriesSchema = v.fallback(v.array(v.unknown()), []);
const fileSchema = v.object({
  'current-context': text,
  contexts: entriesSchema,
  clusters: entriesSchema,
  users: entriesSchema,
});
const namedSchema = v.looseObject({ name: v.string() });

export type EntryKind = 'context' | 'cluster' | 'user';

/** Names that take the place of the current context, or of its cluster or user. */
export type Choice = Readonly<Partial<Record<EntryKind, string | undefined>>>;

/** What one context comes to. Its paths are absolute. */
export interface Target {
  readonly namespace: string;
  readonly cluster: Cluster;
  readonly user: User;
}

interface Entry {
  readonly name: string;
  /** It is checked only if it is used. */
  readonly content: unknown;
  /** Of the file that holds the entry. */
  readonly folder: string;
}

/** The merged files of a list such as KUBECONFIG. The first file to define a name wins. */
export class Kubeconfig {
  readonly #entries: Record<EntryKind, Entry[]> = { context: [], cluster: [], user: [] };
  #currentContext = '';

  /** A list may name files that are empty or do not exist. */
  constructor(list: string) {
    const named = list.split(path.delimiter).filter((file) => file !== '');
    const present = named.filter((file) => existsSync(file));
    for (const file of present.length > 0 ? present : named) {
      try {
        this.#merge(file, present.length === 1);
      } catch (error) {
        throw new Error(`${present.length > 1 ? `in ${file}: ` : ''}${fileFault(error)}`);
      }
    }
  }

  namesOf(kind: EntryKind): string[] {
    return [...new Set(this.#entries[kind].map(({ name }) => name))];
  }

  select(choice: Choice): Target {
    const contextName = choice.context || this.#currentContext;
    if (!contextName && !choice.cluster) throw new Error('it has no current-context');
    const context = contextName ? this.#find('context', contextName, contextSchema).found : v.parse(contextSchema, {});
    const clusterName = choice.cluster || context.cluster;
    if (!clusterName) throw new Error(`the context ${JSON.stringify(contextName)} names no cluster`);
    const userName = choice.user || context.user;
    return {
      namespace: context.namespace,
      cluster: this.#cluster(clusterName),
      user: userName ? this.#user(userName) : v.parse(userSchema, {}),
    };
  }

  #merge(file: string, isOnlyFile: boolean): void {
    // With `json`, the last of two equal keys counts, as it does for kubectl.
    const [document] = loadAll(decodeText(readFileSync(file)), { schema: YAML_SCHEMA, json: true });
    if (document === undefined || document === null) {
      if (isOnlyFile) throw new Error('it is empty');
      return;
    }
    const parsed = v.safeParse(fileSchema, document);
    if (!parsed.success) throw new Error('it is not a kubeconfig');
    this.#currentContext ||= parsed.output['current-context'];
    const folder = path.resolve(path.dirname(file));
    for (const kind of ['context', 'cluster', 'user'] as const) {
      for (const entry of parsed.output[`${kind}s`]) {
        if (v.is(namedSchema, entry)) this.#entries[kind].push({ name: entry.name, content: entry[kind], folder });
      }
    }
  }

  #cluster(name: string): Cluster {
    const { found, resolve } = this.#find('cluster', name, clusterSchema);
    if (!found.server) throw new Error(`the cluster ${JSON.stringify(name)} has no server`);
    return { ...found, 'certificate-authority': resolve(found['certificate-authority']) };
  }

  #user(name: string): User {
    const { found, resolve } = this.#find('user', name, userSchema);
    const { exec } = found;
    return {
      ...found,
      'client-certificate': resolve(found['client-certificate']),
      'client-key': resolve(found['client-key']),
      tokenFile: resolve(found.tokenFile || found['token-file']),
      // A command without a slash is looked up on PATH.
      exec: exec?.command.includes(path.sep) ? { ...exec, command: resolve(exec.command) } : exec,
    };
  }

  #find<T>(
    kind: EntryKind,
    name: string,
    schema: v.GenericSchema<unknown, T>,
  ): { found: T; resolve: (file: string) => string } {
    const entry = this.#entries[kind].find((candidate) => candidate.name === name);
    if (!entry) throw new Error(`it has no ${kind} ${JSON.stringify(name)}`);
    const parsed = v.safeParse(schema, entry.content ?? {});
    if (parsed.success) return { found: parsed.output, resolve: (file) => file && path.resolve(entry.folder, file) };
    const [issue] = parsed.issues;
    const fault = issue.input === undefined ? 'missing' : issue.message;
    throw new Error(`in the ${kind} ${JSON.stringify(name)}, ${v.getDotPath(issue) ?? kind} is ${fault}`);
  }
}
