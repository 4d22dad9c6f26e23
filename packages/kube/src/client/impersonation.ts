import type { User } from './kubeconfig.ts';

/** What the flags `--as`, `--as-uid` and `--as-group` say. Each takes the place of its field in the kubeconfig. */
export interface Impersonation {
  readonly user?: string | undefined;
  readonly uid?: string | undefined;
  readonly groups?: readonly string[] | undefined;
}

export function impersonationHeaders(flags: Impersonation, configured?: User): Record<string, string[]> {
  const name = flags.user || configured?.as;
  const uid = flags.uid || configured?.['as-uid'];
  const extra = Object.entries(configured?.['as-user-extra'] ?? {});
  const headers: (readonly [string, readonly string[]])[] = [
    ['Impersonate-User', name ? [name] : []],
    ['Impersonate-Uid', uid ? [uid] : []],
    ['Impersonate-Group', flags.groups ?? configured?.['as-groups'] ?? []],
    ...extra.map(([key, values]) => [`Impersonate-Extra-${encodeURIComponent(key)}`, values] as const),
  ];
  const given = headers.filter(([, values]) => values.length > 0);
  if (given.length > 0 && !name) throw new Error('to impersonate a group or a UID, name a user too, as with --as');
  // The server reads a header as UTF-8, and Node writes one as Latin-1.
  const asBytes = (value: string): string => Buffer.from(value).toString('latin1');
  return Object.fromEntries(given.map(([header, values]) => [header, values.map(asBytes)]));
}
