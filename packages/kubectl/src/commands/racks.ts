import { DOMAINS, RACK_LABEL } from '@compute-domains/api/names';
import { systemClock as clock } from '@compute-domains/service/clock';
import { UsageError } from '@compute-domains/service/errors';
import { Argument } from 'commander';
import { listIfAllowed } from '../load/access.ts';
import { readDaemons } from '../load/daemons.ts';
import { readFleet } from '../load/fleet.ts';
import { readSubject } from '../load/subject.ts';
import { hanging } from '../render/layout.ts';
import { drawRacks } from '../render/racks.ts';
import { reportRacks } from '../report/racks.ts';
import { domainStateOf, parseJobDomain } from '../state/domain.ts';
import { nodeNamesOf, stateOf } from '../state/state.ts';
import { parseSubject } from '../state/subject.ts';
import { type Command, flag } from './command.ts';

export const racksCommand: Command<{ readonly rack?: string; readonly selector?: string }> = {
  name: 'racks',
  description: 'draw every NVLink partition, and who uses its nodes',
  argument: new Argument(
    '[rack]',
    "list the nodes of some racks: one's ID, the start of that, one of its nodes, or KIND/NAME for those of a job",
  ),
  flags: [flag('-l, --selector <labels>', 'only the nodes with these labels')],
  examples: [
    ['See where a job would fit', 'racks'],
    ['List the nodes of the rack that a node is in', 'racks gpu-17'],
    ['Count only the nodes of one pool', 'racks -l pool=training -o json'],
  ],
  async run({ rack, selector }, { connect, out, notes }) {
    const session = await connect();
    let only = rack === undefined ? undefined : [rack];
    if (rack?.includes('/')) only = nodeNamesOf(stateOf(await readSubject(session, parseSubject(rack), {})));
    if (only?.length === 0) throw new UsageError(`${rack} has no node now; "why ${rack}" says more`);
    const fleet = await readFleet(session.reader, selector ? `${RACK_LABEL},${selector}` : RACK_LABEL);
    if (!fleet.nodes) throw new UsageError('access refused: you may not list nodes');
    const home = { resource: DOMAINS, namespace: session.homeNamespace };
    const domains = fleet.domains ?? (await listIfAllowed(session.reader, home, parseJobDomain)) ?? [];
    const now = clock.date();
    const document = reportRacks(
      fleet,
      (await readDaemons(session, domains)).map((each) => domainStateOf(each)),
      now,
      only,
    );
    const none = `No node${selector ? ' that the selector matches' : ''} has the label ${RACK_LABEL}, which NVIDIA's GPU feature discovery sets.`;
    if (document.items.length === 0 && !out.isForMachines) notes.lines(hanging('', none, notes.style.width));
    else out.print(document, (_, style) => drawRacks(document, style, now, only !== undefined));
    return true;
  },
};
