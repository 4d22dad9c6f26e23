import { isDaemonDnsName } from '@compute-domains/api/names';

/** Nothing listens here, and a name in the hosts file never becomes a query to the cluster's DNS. */
export const EMPTY_SLOT_ADDRESS = '127.0.0.2';

const UTF8_BOM_AS_LATIN1 = /^\u00ef\u00bb\u00bf/;

/**
 * The hosts file with one line for every slot at its end, and all that is not about a daemon's name kept. It works on
 * Latin-1 text, so that bytes in any encoding pass through.
 */
export function renderHosts(current: string, names: readonly string[], addresses: ReadonlyMap<number, string>): string {
  const lines = current.replace(UTF8_BOM_AS_LATIN1, '').split(/\r\n|\r|\n/);
  const kept = lines.flatMap(withoutDaemonNames);
  while (kept.at(-1) === '') kept.pop();
  const slots = names.map((name, index) => `${addresses.get(index) ?? EMPTY_SLOT_ADDRESS}\t${name}`);
  return `${[...kept, ...slots].join('\n')}\n`;
}

/** A resolver takes the first line that has a name, so a leftover anywhere above would win over ours. */
function withoutDaemonNames(line: string): string[] {
  const [, mapping = '', comment = ''] = /^([^#]*)(.*)$/s.exec(line) ?? [];
  const [address, ...names] = mapping.split(/[ \t]+/).filter((field) => field !== '');
  const others = names.filter((name) => !isDaemonDnsName(name.toLowerCase()));
  if (others.length === names.length) return [line];
  const rest = [...(others.length > 0 ? [`${address}\t${others.join(' ')}`] : []), ...(comment ? [comment] : [])];
  return rest.length > 0 ? [rest.join(' ')] : [];
}
