/** Parsers that keep only what the controller reads, since its caches hold several objects for each GPU node. */
import { type Clique, parseClique } from '@compute-domains/api/clique';
import { type ComputeDomain, type CrdFlavor, crdFlavor, parseDomain } from '@compute-domains/api/domain';
import { isAutomatic, isLabelledByController } from '@compute-domains/api/gangs';
import { hintOf } from '@compute-domains/api/hint';
import { type Meta, metaSchema } from '@compute-domains/api/meta';
import { DOMAIN_LABEL, HINT_LABEL } from '@compute-domains/api/names';
import type { KubeObject } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import type { LabelledNode, MetadataOnly } from './view.ts';

const metadataOnlySchema = v.object({ metadata: metaSchema });

/** A tenant can fill the labels and annotations of a claim template with a megabyte, so only ours and NVIDIA's are kept. */
export function parseMetadata(raw: unknown): MetadataOnly {
  const { metadata } = v.parse(metadataOnlySchema, raw);
  const keep = (map: Meta['labels']): Meta['labels'] =>
    map && Object.fromEntries(Object.entries(map).filter(([key]) => /^compute-domains\/|nvidia\.com\//.test(key)));
  return { metadata: { ...metadata, labels: keep(metadata.labels), annotations: keep(metadata.annotations) } };
}

export function projectNode(raw: unknown): LabelledNode {
  const { metadata } = parseMetadata(raw);
  const { name, uid, resourceVersion, labels } = metadata;
  const [domainUID, hintUID] = [labels?.[DOMAIN_LABEL], labels?.[HINT_LABEL]];
  return { metadata: { name, uid, resourceVersion }, domainUID, hintUID, hint: hintOf(metadata) };
}

export interface CachedDomain extends ComputeDomain {
  /** It is an automatic domain that a controller has created. No other may be deleted. */
  readonly isOurs: boolean;
}

export function projectDomain(raw: unknown): CachedDomain {
  const domain = parseDomain(raw);
  const { labels, annotations } = domain.metadata;
  const metadata = { ...domain.metadata, labels: onlyOurs(labels), annotations: onlyOurs(annotations) };
  return { ...domain, metadata, isOurs: isAutomatic(domain) && isLabelledByController(raw) };
}

export function onlyOurs(map: Meta['labels'] = {}): Meta['labels'] {
  const ours = Object.entries(map).filter(([key]) => key.startsWith('compute-domains/'));
  return ours.length > 0 ? Object.fromEntries(ours) : undefined;
}

/** The entries stay whole, because a repair writes them back. */
export function projectClique(raw: unknown): Clique {
  const { metadata, daemons } = parseClique(raw);
  const ownerReferences = metadata.ownerReferences?.map(({ uid }) => ({ uid }));
  return { metadata: { ...metadata, ownerReferences, managedFields: undefined }, daemons };
}

export interface CrdSummary extends KubeObject {
  readonly flavor: CrdFlavor;
}

export function projectCrd(raw: unknown): CrdSummary {
  const { name, uid, resourceVersion } = parseMetadata(raw).metadata;
  return { metadata: { name, uid, resourceVersion }, flavor: crdFlavor(raw) };
}
