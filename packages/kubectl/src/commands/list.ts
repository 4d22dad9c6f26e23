import { systemClock as clock } from '@compute-domains/service/clock';
import type { DomainList } from '../documents.ts';
import { readDaemons } from '../load/daemons.ts';
import { listDomains } from '../load/domains.ts';
import { drawChanges, drawList, drawListNotes, drawNames } from '../render/list.ts';
import { reportList } from '../report/answer.ts';
import type { Session } from '../session.ts';
import { domainStateOf, statusOnly } from '../state/domain.ts';
import { type Command, flag } from './command.ts';
import { showDocument } from './follow.ts';

export const listCommand: Command<{ readonly selector?: string; readonly watch?: boolean; readonly headers: boolean }> =
  {
    name: 'list',
    alias: 'ls',
    description: 'list domains with their readiness',
    flags: [
      flag('-l, --selector <labels>', 'only the domains with these labels, such as team=vision'),
      flag('-w, --watch', 'go on, and print a row whenever a domain changes'),
      flag('--no-headers', 'leave out the header'),
    ],
    examples: [
      ['List the domains of every namespace', 'list -A'],
      ['Follow the domains of one team', 'list -l team=vision -w'],
      ['Print only the names, for a script', 'list -o name'],
    ],
    async run({ selector, watch, headers }, { connect, streams, out, notes }) {
      const session = await connect();
      const namesOnly = out.format === 'name';
      const read = async (through: Session): Promise<DomainList> => {
        const domains = await listDomains(through, selector);
        const objects = namesOnly ? domains.map(statusOnly) : await readDaemons(through, domains);
        return reportList(objects.map((each) => domainStateOf(each)));
      };
      let needsHeader = headers && !namesOnly;
      await showDocument(session, streams, watch, read, (list, previous) => {
        const now = clock.date();
        const draw = (all: DomainList): string[] =>
          namesOnly ? drawNames(all) : drawList(all, out.style, !session.namespace, now);
        const [header = '', ...rows] = drawChanges(list, previous, draw);
        out.print(list, () => (needsHeader && rows.length > 0 ? [header, ...rows] : rows));
        needsHeader &&= rows.length === 0;
        if (out.isForMachines || namesOnly) return;
        const where = session.namespace ? `namespace ${session.namespace}` : 'any namespace';
        if (list.items.length === 0 && !previous) notes.lines([`No ComputeDomains found in ${where}.`]);
        const [current = [], earlier] = [list, previous].map((all) => (all ? drawListNotes(all, notes.style) : []));
        if (current.join() !== earlier?.join()) notes.lines(current);
      });
      return true;
    },
  };
