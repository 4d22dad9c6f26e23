import { type ComputeDomain, parseDomain } from '@compute-domains/api/domain';
import { DOMAINS } from '@compute-domains/api/names';
import { systemClock as clock } from '@compute-domains/service/clock';
import { parseDuration } from '@compute-domains/service/duration';
import { UsageError } from '@compute-domains/service/errors';
import { integerIn } from '@compute-domains/service/flags';
import type { DomainReport, Explanation } from '../documents.ts';
import { domainOf, load, NotFound, readDomainAlone, readSubject } from '../load/subject.ts';
import { type Progress, ProgressDisplay } from '../render/progress.ts';
import { styleFor } from '../render/style.ts';
import { drawWhy } from '../render/why.ts';
import { answer } from '../report/answer.ts';
import { isHealthy } from '../report/causes.ts';
import type { Session } from '../session.ts';
import { parseMeta } from '../state/metadata.ts';
import { subjectObject } from '../state/selection.ts';
import { type State, stateOf } from '../state/state.ts';
import type { Subject } from '../state/subject.ts';
import { type Command, flag, SUBJECT } from './command.ts';
import { follow } from './follow.ts';
import { waitForLinks } from './wait-links.ts';

type Answer = DomainReport | Explanation;

interface Flags {
  readonly subject: Subject;
  readonly nodes?: number;
  readonly links?: boolean;
  /** In milliseconds. */
  readonly timeout?: number;
}

export const waitCommand: Command<Flags> = {
  name: 'wait',
  description: "wait until a domain is Ready, or a job's pods run in theirs",
  argument: SUBJECT,
  flags: [
    flag('--nodes <count>', 'also wait until this many nodes are ready', integerIn(0, 1_000_000)),
    flag('--links', "also wait until each node's IMEX is connected to every other of its rack"),
    flag(
      '--timeout <duration>',
      'give up after this long; 0 checks once, a negative value never gives up (default: 5m)',
      parseDuration,
    ),
  ],
  examples: [
    ['Wait until all the pods of a job run', 'wait job/train'],
    ['Wait up to ten minutes for 18 ready nodes', 'wait train --nodes=18 --timeout=10m'],
  ],
  async run(flags, { connect, streams, out, notes }) {
    const stream = out.isForMachines ? streams.stderr : streams.stdout;
    const display = new ProgressDisplay(stream, styleFor(stream, process.env, false), clock);
    const session = await connect();
    const { timeout = 300_000 } = flags;
    const deadline = timeout < 0 ? Infinity : clock.now() + timeout;
    const report = await waitFor(session, flags, deadline, display).finally(() => display.end());
    const end = endOf(report, flags.nodes ?? 0);
    const domains = flags.links && end === 'done' ? (report.kind === 'Explanation' ? report.domains : [report]) : [];
    const missing = await waitForLinks(session, domains, deadline, display).finally(() => display.end());
    if (missing) notes.lines([`timed out waiting for the links: ${missing}`]);
    const { namespace, name } = report.kind === 'Explanation' ? report.subject : report;
    if (!end) notes.lines([`timed out waiting for ${namespace ? `${namespace}/` : ''}${name}`]);
    out.print(report, drawWhy);
    return end === 'done' && missing === undefined;
  },
};

/** Undefined while waiting makes sense. A job that is suspended or gated is healthy, and has not started either. */
export function endOf(report: Answer, minNodes: number): 'done' | 'hopeless' | undefined {
  if (report.causes.some(({ final }) => final)) return 'hopeless';
  if (report.kind === 'Explanation' && report.subject.kind === 'node') return report.healthy ? 'done' : undefined;
  // A node can stay marked until its job has ended, so no job may be kept waiting for the mark to go.
  const healthy = isHealthy(report.causes.filter(({ reason }) => reason !== 'NVLinkUnhealthy'));
  if (report.kind === 'DomainReport') return healthy ? 'done' : undefined;
  const isEnough =
    progressOf(report, minNodes).readyNodes >= minNodes ||
    report.domains.some(({ reason }) => reason === 'HostManaged');
  return healthy && report.started && isEnough ? 'done' : undefined;
}

function progressOf(report: Answer, minNodes: number): Progress['summary'] {
  if (report.kind === 'DomainReport') return report;
  const total = (count: 'readyNodes' | 'joinedNodes' | 'expectedNodes'): number =>
    report.domains.reduce((sum, domain) => sum + domain[count], 0);
  const live = report.pods.filter(({ status }) => !['Terminating', 'Succeeded', 'Failed'].includes(status));
  return {
    readyNodes: total('readyNodes'),
    joinedNodes: total('joinedNodes'),
    expectedNodes: Math.max(total('expectedNodes'), live.length, minNodes),
    reason:
      report.causes.find(({ rank }) => rank === 1)?.reason ?? (report.started ? 'WaitingForNodes' : 'PodStarting'),
  };
}

/**
 * Watches the subject. Watches of different kinds are not in step, so whatever looks like the end is confirmed by plain
 * reads. Only those look as far as the fleet.
 */
async function waitFor(
  first: Session,
  { subject, nodes = 0 }: Flags,
  deadline: number,
  display: ProgressDisplay,
): Promise<Answer> {
  const domain = await domainOf(first, subject);
  const start = domain ? await readDomainAlone(first, domain, nodes) : await readSubject(first, subject, {});
  const session = { ...first, namespace: start.local.namespace };
  const uid = subjectObject(subject, start.local)?.uid;
  const read = async (through: Session, inFull: boolean): Promise<Answer> => {
    try {
      const state = await (domain
        ? readDomain(through, domain, inFull)
        : inFull
          ? load(through, subject)
          : readSubject(through, subject, {}).then(stateOf));
      // A namesake that has taken its place says nothing about the one that was waited for.
      if (subjectObject(subject, state.local)?.uid === uid) return answer(state, session.kubectl);
    } catch (error) {
      if (!(error instanceof NotFound) || uid === undefined) throw error;
    }
    const local = { namespace: session.namespace, owners: [], ownerKinds: new Set([subject.kind]) };
    return answer(stateOf({ subject, local, domains: [], extras: {}, unseen: [] }), session.kubectl);
  };
  // An automatic domain is Ready while it is empty, so a domain is waited for alone. Its job only explains a failure.
  const readDomain = async (through: Session, { metadata }: ComputeDomain, inFull: boolean): Promise<State> => {
    const raw = await through.reader.get({ resource: DOMAINS, namespace: metadata.namespace, name: metadata.name });
    if (raw === undefined || parseMeta(raw).uid !== metadata.uid)
      throw new UsageError(`ComputeDomain ${metadata.namespace}/${metadata.name} was deleted`);
    const alone = stateOf(await readDomainAlone(through, parseDomain(raw), nodes));
    return inFull && !answer(alone, []).healthy ? load(through, alone.subject, nodes) : alone;
  };
  return follow(session, {
    deadline,
    onFault: (fault) => display.show({ fault }),
    async pass(watching) {
      const isLast = clock.now() >= deadline;
      let report = await read(isLast ? session : watching, isLast);
      if (!isLast && endOf(report, nodes)) report = await read(session, true);
      if (isLast || endOf(report, nodes)) return report;
      display.show({ summary: progressOf(report, nodes), fault: undefined });
      return undefined;
    },
  });
}
