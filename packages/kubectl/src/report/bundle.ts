/** Lays out the archive of `bundle`. Every file leaves through here, so none can miss the redaction. */
import type { ComputeDomain } from '@compute-domains/api/domain';
import type { Resource } from '@compute-domains/kube/client/resource';
import { VERSION } from '@compute-domains/service/version';
import { type Envelope, OUTPUT_VERSION, withCleanText } from './documents.ts';
import { groupBy } from './group.ts';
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

export interface Evidence {
  readonly domain: ComputeDomain;
  readonly driverNamespaces: readonly string[];
  readonly objects: readonly Collected[];
  readonly logs: readonly ArchiveFile[];
  readonly reports: readonly ArchiveFile[];
  readonly missing: readonly Gap[];
}

/** What `bundle` prints. The archive has it too, as `bundle.json`. */
export interface Bundle extends Envelope<'Bundle'> {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  readonly collectedAt: string;
  readonly pluginVersion: string;
  /** The archive; `-` is stdout. */
  readonly file: string;
  readonly objects: number;
  readonly logs: number;
  readonly missing: readonly Gap[];
}

export interface BundleTerms {
  readonly file: string;
  readonly now: Date;
  readonly toYaml: (document: object) => string;
}

export function assembleBundle(evidence: Evidence, terms: BundleTerms): { bundle: Bundle; files: ArchiveFile[] } {
  const objects = [...new Map(evidence.objects.map((object) => [object.uid, object])).values()];
  const scrub = scrubber(secretsIn(objects.map(({ raw }) => raw)));
  // Each string is scrubbed before it is written as YAML, which may escape or fold it.
  const scrubbed = <T>(value: T): T =>
    JSON.parse(JSON.stringify(value, (_, field) => (typeof field === 'string' ? scrub(field) : field)));
  const { namespace = '', name, uid } = evidence.domain.metadata;
  const bundle: Bundle = withCleanText({
    apiVersion: OUTPUT_VERSION,
    kind: 'Bundle',
    namespace,
    name,
    uid,
    collectedAt: terms.now.toISOString(),
    pluginVersion: VERSION,
    file: terms.file,
    objects: objects.length,
    logs: evidence.logs.length,
    missing: scrubbed(evidence.missing),
  });
  const pathOf = ({ resource, namespace }: Collected): string =>
    `${namespace === undefined ? 'cluster' : `namespaces/${namespace}`}/${resource.plural}.yaml`;
  const lists = [...groupBy(objects, pathOf)].map(([path, group]) => {
    // The items of a list come without their kind.
    const items = group.map(({ resource: { apiVersion, kind }, namespace = '', raw }) =>
      redact({ apiVersion, kind, ...raw }, evidence.driverNamespaces.includes(namespace)),
    );
    return { path, text: terms.toYaml({ apiVersion: 'v1', kind: 'List', items: scrubbed(items) }) };
  });
  const texts = [...evidence.reports, ...evidence.logs].map(({ path, text }) => ({ path, text: scrub(text) }));
  // The path on the user's machine is of no concern to whoever gets the archive.
  const index = { path: 'bundle.json', text: `${JSON.stringify({ ...bundle, file: undefined }, undefined, 2)}\n` };
  return { bundle, files: [index, ...texts, ...lists] };
}
