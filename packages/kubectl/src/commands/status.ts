import { UsageError } from '@compute-domains/service/errors';
import { type DomainReport, type DomainReportList, documentOf } from '../documents.ts';
import { loadDomains } from '../load/subject.ts';
import { drawStatus } from '../render/status.ts';
import { answer } from '../report/answer.ts';
import type { Session } from '../session.ts';
import type { Subject } from '../state/subject.ts';
import { type Command, flag, SUBJECT } from './command.ts';
import { showDocument } from './follow.ts';

const CLEAR_SCREEN = '\x1b[H\x1b[2J';

export const statusCommand: Command<{ readonly subject: Subject; readonly watch?: boolean }> = {
  name: 'status',
  description: 'draw a domain: a row per clique, a cell per index',
  argument: SUBJECT,
  flags: [flag('-w, --watch', 'go on, and draw it again whenever it changes')],
  examples: [
    ['Watch a domain form', 'status train -w'],
    ['Draw the domains of a job', 'status leaderworkerset/serve'],
    ['List every node with its address and its daemon pod', 'status train -o wide'],
  ],
  async run({ subject, watch }, { connect, streams, out }) {
    const read = async (session: Session): Promise<DomainReport | DomainReportList> => {
      const items = await reportDomains(session, subject);
      const { kind, name } = subject;
      if (!items[0])
        throw new UsageError(`${kind} "${name}" uses no ComputeDomain now; "why ${kind}/${name}" says more`);
      return items.length === 1 ? items[0] : documentOf('DomainReportList', { items });
    };
    await showDocument(await connect(), streams, watch, read, (document, previous) => {
      if (watch && !out.isForMachines && (out.style.live || previous))
        streams.stdout.write(out.style.live ? CLEAR_SCREEN : '\n');
      out.print(document, drawStatus);
    });
    return true;
  },
};

export async function reportDomains(session: Session, subject: Subject): Promise<DomainReport[]> {
  const documents = (await loadDomains(session, subject)).map((state) => answer(state, session.kubectl));
  return documents.filter((document) => document.kind === 'DomainReport');
}
