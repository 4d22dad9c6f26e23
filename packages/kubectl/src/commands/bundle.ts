import { systemClock as clock, timestamp } from '@compute-domains/service/clock';
import { UsageError } from '@compute-domains/service/errors';
import { integerIn } from '@compute-domains/service/flags';
import { packArchive, writeNewFile } from '../bundle/archive.ts';
import { type ArchiveFile, assembleBundle } from '../bundle/assemble.ts';
import { collect } from '../bundle/collect.ts';
import { Collector } from '../bundle/collector.ts';
import { diagnose } from '../doctor/checks.ts';
import { documentOf } from '../documents.ts';
import { readInstallation } from '../load/installation.ts';
import { domainOf, load, readSubject } from '../load/subject.ts';
import { drawBundle } from '../render/bundle.ts';
import { drawDiagnosis } from '../render/doctor.ts';
import { Printer } from '../render/printer.ts';
import { drawStatus } from '../render/status.ts';
import { styleFor } from '../render/style.ts';
import { drawVersions } from '../render/versions.ts';
import { drawWhy } from '../render/why.ts';
import { answer } from '../report/answer.ts';
import type { Session } from '../session.ts';
import { statusOnly } from '../state/domain.ts';
import { type Objects, objectsOfDomain, type State, stateOf } from '../state/state.ts';
import type { Subject } from '../state/subject.ts';
import { type Command, flag, SUBJECT } from './command.ts';
import { reportDomains } from './status.ts';
import { readVersions } from './version.ts';

/** Two racks of 18. */
const DEFAULT_LOG_NODES = 36;

export const bundleCommand: Command<{ readonly subject: Subject; readonly file?: string; readonly logNodes?: number }> =
  {
    name: 'bundle',
    description: "archive a subject's objects, events and logs for a bug report",
    argument: SUBJECT,
    flags: [
      flag('--file <path>', 'the archive to create, or - for stdout (default: computedomain-NAME-TIME.tar.gz)'),
      flag(
        '--log-nodes <count>',
        `take the logs of this many nodes, those in trouble first (default: ${DEFAULT_LOG_NODES})`,
        integerIn(0, 1_000_000),
      ),
    ],
    examples: [
      ['Collect what a bug report needs', 'bundle job/train'],
      ['Name the archive, and take the logs of more nodes', 'bundle train --file=train.tar.gz --log-nodes=100'],
    ],
    async run({ subject, file: given, logNodes = DEFAULT_LOG_NODES }, { connect, streams, out }) {
      if (given === '-' && streams.stdout.isTTY) throw new UsageError('--file=- writes an archive, so redirect stdout');
      const [session, now] = [await connect(), clock.date()];
      const collector = new Collector(session.client);
      const state = await readForBundle(session, subject, collector);
      const reports = await runReports(session, subject, collector);
      const { logs, driverNamespaces } = await collect({ session, collector, state }, logNodes);

      const [only, ...others] = state.domains.map(({ summary }) => summary);
      const about =
        only && others.length === 0 && subject.kind !== 'node'
          ? only
          : { ...state.local, name: subject.name, uid: null };
      // A name alone may be as long as a file's.
      const folder = `computedomain-${about.name.slice(0, 63)}-${timestamp(now).replace(/[-:]/g, '')}`;
      const file = given || `${folder}.tar.gz`;
      const { objects, missing } = collector;
      const { bundle, files } = assembleBundle({ about, objects, logs, reports, missing, driverNamespaces }, file, now);
      const archive = await packArchive(folder, files, now);
      if (file === '-') streams.stdout.write(archive);
      else writeNewFile(file, archive);
      (file === '-' ? new Printer(streams.stderr, out.format) : out).print(bundle, drawBundle);
      return true;
    },
  };

/** A bundle is needed most when the cluster is unwell. So once a domain is found, no other read that fails ends it. */
async function readForBundle(session: Session, subject: Subject, collector: Collector): Promise<State> {
  const domain = await domainOf(session, subject);
  const read = (): Promise<Objects> => readSubject(session, subject, { withEnded: true });
  if (!domain) return stateOf(await read());
  return stateOf((await collector.attempt("the domain's pods", read)) ?? objectsOfDomain(statusOnly(domain)));
}

/** What the other commands say, at full length. */
async function runReports(given: Session, subject: Subject, collector: Collector): Promise<ArchiveFile[]> {
  const style = styleFor({}, {}, true);
  // The flags of this invocation name the user's files and contexts, which are of no use to a reader.
  const session = { ...given, kubectl: ['kubectl'] };
  const outputs: Record<string, () => Promise<string[]>> = {
    status: async () =>
      drawStatus(documentOf('DomainReportList', { items: await reportDomains(session, subject) }), style),
    why: async () => drawWhy(answer(await load(session, subject), session.kubectl), style),
    doctor: async () => drawDiagnosis(diagnose(await readInstallation(session), session.kubectl), style),
    version: async () => drawVersions(await readVersions(session), style),
  };
  const files = Object.entries(outputs).map(async ([command, draw]) => {
    const lines = await collector.attempt(`the output of ${command}`, draw);
    return lines ? [{ path: `${command}.txt`, text: `${lines.join('\n')}\n` }] : [];
  });
  return (await Promise.all(files)).flat();
}
