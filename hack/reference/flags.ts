import { CONTROLLER_FLAGS } from '@compute-domains/controller/flags';
import { CHECK_FLAGS, DAEMON_FLAGS } from '@compute-domains/daemon/flags';
import { type Flag, variableOf } from '@compute-domains/service/flags';
import { SERVICE_FLAGS } from '@compute-domains/service/service-flags';
import { code, table } from './markdown.ts';

function spelling({ name }: Flag<unknown>): string {
  return code(`${name.length === 1 ? '-' : '--'}${name}`);
}

function flagTable(flags: readonly Flag<unknown>[]): string {
  const rows = flags.map((flag) => [
    spelling(flag),
    code(variableOf(flag)),
    flag.default === undefined ? 'required' : code(flag.default),
    `${flag.description}${flag.kind === 'list' ? ' May be repeated.' : ''}`,
  ]);
  return table(['Flag', 'Variable', 'Default', 'Meaning'], rows);
}

export function flagParts(): Record<string, string> {
  const shared: Flag<unknown>[] = Object.values(SERVICE_FLAGS);
  const own = (flags: Flag<unknown>[]): Flag<unknown>[] => flags.filter((flag) => !shared.includes(flag));
  const list = (flags: Flag<unknown>[]): string => flags.map(spelling).join(', ');
  return {
    'controller-flags': flagTable(own(Object.values(CONTROLLER_FLAGS))),
    'daemon-flags': flagTable(own(Object.values(DAEMON_FLAGS))),
    'check-flags': `\`check\` reads only ${list(Object.values(CHECK_FLAGS))}, and requires none.`,
    'shared-flags': flagTable(shared.filter(({ ignored }) => !ignored)),
    'ignored-flags': `Accepted without effect: ${list(shared.filter(({ ignored }) => ignored))}.`,
  };
}
