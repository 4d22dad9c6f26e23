import type { Invocation } from './arguments.ts';
import type { Streams } from './output.ts';
import { findDomain, listDomains } from './read/domains.ts';
import { readInstallation } from './read/installation.ts';
import { readSnapshot, readSnapshots } from './read/snapshots.ts';
import { diagnose } from './report/diagnosis.ts';
import type { Document, DomainReport } from './report/documents.ts';
import { reportDomain, reportList } from './report/domain-report.ts';
import type { Session } from './session.ts';
import { drawDiagnosis } from './view/doctor.ts';
import { drawList, drawListNotes } from './view/list.ts';
import { ProgressDisplay } from './view/progress.ts';
import { drawStatus } from './view/status.ts';
import { styleFor } from './view/style.ts';
import { drawWhy } from './view/why.ts';
import { toYaml } from './view/yaml.ts';
import { waitForDomain } from './wait.ts';

/** The exit codes follow grep and diff, so that a script can tell a negative answer from a failure to get one. */
export const EXIT = { yes: 0, no: 1, error: 2 } as const;

/** Each command reads the cluster, makes a document in a pure function, and prints or draws it. */
export async function runCommand(
  { request, options }: Invocation,
  session: Session,
  { stdout, stderr }: Streams,
): Promise<number> {
  const { output } = options;
  const forMachines = output === 'json' || output === 'yaml';
  const style = styleFor(stdout, process.env, output === 'wide');
  const print = <T extends Document>(document: T, draw: (document: T, look: typeof style) => string[]): void => {
    let text: string;
    if (output === 'json') text = `${JSON.stringify(document, undefined, 2)}\n`;
    else if (output === 'yaml') text = toYaml(document);
    else text = `${draw(document, style).join('\n')}\n`;
    stdout.write(text);
  };
  const verdictOf = ({ status }: DomainReport): number => (status === 'Ready' ? EXIT.yes : EXIT.no);

  switch (request.command) {
    case 'list': {
      const list = reportList(await readSnapshots(session, await listDomains(session)));
      const where = session.namespace === undefined ? 'any namespace' : `namespace ${session.namespace}`;
      if (list.items.length === 0 && !forMachines) stderr.write(`No ComputeDomains found in ${where}.\n`);
      else print(list, (document) => drawList(document, style, session.namespace === undefined, new Date()));
      const notes = forMachines ? [] : drawListNotes(list, styleFor(stderr, process.env, false));
      for (const line of notes) stderr.write(`${line}\n`);
      return EXIT.yes;
    }
    case 'status':
    case 'why': {
      const snapshot = await readSnapshot(session, await findDomain(session, request.name));
      const report = reportDomain(snapshot, { kubectl: session.kubectl, minNodes: 0 });
      print(report, request.command === 'why' ? drawWhy : drawStatus);
      return request.command === 'why' ? verdictOf(report) : EXIT.yes;
    }
    case 'wait': {
      const stream = forMachines ? stderr : stdout;
      const display = new ProgressDisplay(stream, styleFor(stream, process.env, false));
      const { report, timedOut } = await waitForDomain(session, request, (progress) => display.show(progress)).finally(
        () => display.end(),
      );
      if (timedOut) stderr.write(`timed out waiting for ${report.namespace}/${report.name}\n`);
      print(report, drawWhy);
      return verdictOf(report);
    }
    case 'doctor': {
      const diagnosis = diagnose(await readInstallation(session), session.kubectl);
      print(diagnosis, drawDiagnosis);
      return diagnosis.healthy ? EXIT.yes : EXIT.no;
    }
  }
}
