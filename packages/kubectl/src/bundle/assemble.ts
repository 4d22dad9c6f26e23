/** Lays out the archive of `bundle`. Every file leaves through here, so none can miss the redaction. */

import type { Resource } from '@compute-domains/kube/client/resource';
import { VERSION } from '@compute-domains/service/version';
import { documentOf, type Envelope } from '../documents.ts';
import { groupBy } from '../group.ts';
import { toYaml } from '../render/yaml.ts';
import { redact } from './redaction.ts';
import { scrubber, secretsIn } from './scrubbing.ts';

export interface Collected {
  readonly resource: Resource;
  readonly namespace: string | undefined;
  readonly name: string;
  readonly uid: string;
  readonly raw: object;
}

export interface Gap {
  readonly what: string;
  readonly reason: string;
}

export interface ArchiveFile {
  readonly path: string;
  readonly text: string;
}

export interface Contents {
  readonly about: Pick<Bundle, 'namespace' | 'name' | 'uid'>;
  readonly driverNamespaces: readonly string[];
  readonly objects: readonly Collected[];
  readonly logs: readonly ArchiveFile[];
  readonly reports: readonly ArchiveFile[];
  readonly missing: readonly Gap[];
}

/** What `bundle` prints. The archive has it too, as `bundle.json`. */
export interface Bundle extends Envelope<'Bundle'> {
  /** Of the subject's one domain. For a node, or a subject with none or several, they are its own, without a UID. */
  readonly namespace: string;
  readonly name: string;
  readonly uid: string | null;
  readonly collectedAt: string;
  readonly pluginVersion: string;
  /** The archive; `-` is stdout. */
  readonly file: string;
  readonly objects: number;
  readonly logs: number;
  readonly missing: readonly Gap[];
}

export function assembleBundle(contents: Contents, file: string, now: Date): { bundle: Bundle; files: ArchiveFile[] } {
  const objects = [...new Map(contents.objects.map((object) => [object.uid, object])).values()];
  const scrub = scrubber(secretsIn(objects.map(({ raw }) => raw)));
  // Each string is scrubbed before it is written as YAML, which may escape or fold it.
  const scrubbed = <T>(value: T): T =>
    JSON.parse(JSON.stringify(value, (_, field) => (typeof field === 'string' ? scrub(field) : field)));
  const { namespace, name, uid } = contents.about;
  const bundle: Bundle = documentOf('Bundle', {
    namespace,
    name,
    uid,
    collectedAt: now.toISOString(),
    pluginVersion: VERSION,
    file,
    objects: objects.length,
    logs: contents.logs.length,
    missing: scrubbed(contents.missing),
  });
  const pathOf = ({ resource, namespace }: Collected): string =>
    `${namespace === undefined ? 'cluster' : `namespaces/${namespace}`}/${resource.plural}.yaml`;
  const lists = [...groupBy(objects, pathOf)].map(([path, group]) => {
    // The items of a list come without their kind.
    const items = group.map(({ resource: { apiVersion, kind }, namespace = '', raw }) =>
      redact({ apiVersion, kind, ...raw }, contents.driverNamespaces.includes(namespace)),
    );
    return { path, text: toYaml({ apiVersion: 'v1', kind: 'List', items: scrubbed(items) }) };
  });
  const texts = [...contents.reports, ...contents.logs].map(({ path, text }) => ({ path, text: scrub(text) }));
  // The path on the user's machine is of no concern to whoever gets the archive.
  const index = { path: 'bundle.json', text: `${JSON.stringify({ ...bundle, file: undefined }, undefined, 2)}\n` };
  return { bundle, files: [index, ...texts, ...lists] };
}
