/**
 * IMEX refuses a peer that has another list of nodes. During an upgrade a rack has daemons with old and with new settings,
 * so the first member of a clique stores its own there, and those that join later use the stored ones.
 */
import * as v from 'valibot';
import { readJsonAnnotation } from './annotations.ts';
import type { Clique } from './clique.ts';
import { formatPairs } from './gates.ts';
import { DNS_NAME_FORMATS, type DnsNameFormat, MAX_NODES_LIMIT, PEER_SETTINGS_ANNOTATION } from './names.ts';
import { type ImexOverrides, parseImexOverrides } from './overrides.ts';

export interface PeerSettings {
  readonly maxNodes: number;
  readonly dnsNameFormat: DnsNameFormat;
  readonly overrides: ImexOverrides;
}

const storedSchema = v.object({
  maxNodes: v.pipe(v.number(), v.integer(), v.minValue(1), v.maxValue(MAX_NODES_LIMIT)),
  dnsNameFormat: v.picklist(DNS_NAME_FORMATS),
  overrides: v.string(),
});

/** Equal settings give equal text. */
export function formatPeerSettings({ maxNodes, dnsNameFormat, overrides }: PeerSettings): string {
  return JSON.stringify({ maxNodes, dnsNameFormat, overrides: formatPairs(new Map([...overrides].sort())) });
}

/** Undefined for a clique without members, whose next member chooses, and for one that NVIDIA's daemons have formed. */
export function peerSettingsOf({ metadata, daemons }: Clique): PeerSettings | undefined {
  const stored = readJsonAnnotation(metadata.annotations, PEER_SETTINGS_ANNOTATION, storedSchema);
  if (!stored || daemons.length === 0) return undefined;
  try {
    return { ...stored, overrides: parseImexOverrides(stored.overrides) };
  } catch {
    return undefined;
  }
}
