import { DOMAINS, RACK_LABEL } from '@compute-domains/api/names';
import { fieldEquals } from '@compute-domains/kube/client/resource';
import { systemClock as clock } from '@compute-domains/service/clock';
import type { Invocation, ListRequest, RacksRequest, StatusRequest, WaitRequest } from './arguments.ts';
import { writeBundle } from './bundle.ts';
import type { Streams } from './output.ts';
import { Printer } from './printer.ts';
import { findDomain, listDomains } from './read/domains.ts';
import { readFleet, readRackNodes } from './read/fleet.ts';
import { readInstallation } from './read/installation.ts';
import { readSnapshots } from './read/snapshots.ts';
import { readVersions } from './read/versions.ts';
import { diagnose } from './report/diagnosis.ts';
import type { DomainList, DomainReport } from './report/documents.ts';
import { reportDomain, reportList } from './report/domain-report.ts';
import { reportRacks } from './report/racks.ts';
import { statusOnly } from './report/snapshot.ts';
import { reportVersions } from './report/versions.ts';
import type { Session } from './session.ts';
import { drawBundle } from './view/bundle.ts';
import { drawDiagnosis } from './view/doctor.ts';
import { drawList, drawListNotes } from './view/list.ts';
import { type DrawList, drawChanges, drawNames } from './view/list-changes.ts';
import { ProgressDisplay } from './view/progress.ts';
import { drawRacks } from './view/racks.ts';
import { drawStatus } from './view/status.ts';
import { styleFor } from './view/style.ts';
import { drawVersions } from './view/versions.ts';
import { drawWhy } from './view/why.ts';
import { type WaitOutcome, waitFor } from './wait.ts';
import { watchDocument } from './watch.ts';
import { askWhy, domainOf, reportInFull } from './why.ts';

/** The exit codes follow grep and diff, so that a script can tell a negative answer from a failure to get one. */
export const EXIT = { yes: 0, no: 1, error: 2 } as const;

const CLEAR_SCREEN = '\x1b[H\x1b[2J';

interface Context {
  readonly session: Session;
  readonly streams: Streams;
  readonly out: Printer;
  /** On stderr, so that stdout holds only what a script parses. */
  readonly notes: Printer;
}

/** Each command reads the cluster, makes a document in a pure function, and prints or draws it. */
export async function runCommand(
  { request, options }: Invocation,
  connect: () => Promise<Session>,
  streams: Streams,
): Promise<number> {
  const out = new Printer(streams.stdout, options.output);
  if (request.command === 'version') {
    // As in kubectl, the plugin's own version is printed even when the cluster cannot be reached.
    let versions = reportVersions(null);
    try {
      if (!request.clientOnly) versions = await readVersions(await connect());
    } finally {
      out.print(versions, drawVersions);
    }
    return EXIT.yes;
  }

  const session = await connect();
  const context = { session, streams, out, notes: new Printer(streams.stderr, undefined) };
  switch (request.command) {
    case 'list':
      await list(request, options.output === 'name', context);
      return EXIT.yes;
    case 'status':
      await status(request, context);
      return EXIT.yes;
    case 'why': {
      const document = await askWhy(session, request.subject);
      out.print(document, drawWhy);
      return document.healthy ? EXIT.yes : EXIT.no;
    }
    case 'wait':
      return (await wait(request, context)) === 'done' ? EXIT.yes : EXIT.no;
    case 'racks':
      await racks(request, context);
      return EXIT.yes;
    case 'bundle': {
      const printer = request.file === '-' ? new Printer(streams.stderr, options.output) : out;
      printer.print(await writeBundle(session, request, streams.stdout), drawBundle);
      return EXIT.yes;
    }
    case 'doctor': {
      const diagnosis = diagnose(await readInstallation(session), session.kubectl);
      out.print(diagnosis, drawDiagnosis);
      return diagnosis.healthy ? EXIT.yes : EXIT.no;
    }
  }
}

async function list(request: ListRequest, namesOnly: boolean, context: Context): Promise<void> {
  const { session, streams, out, notes } = context;
  const { namespace } = session;
  const read = async (): Promise<DomainList> => {
    const domains = await listDomains(session, request.selector);
    return reportList(namesOnly ? domains.map(statusOnly) : await readSnapshots(session, domains));
  };
  let needsHeader = request.headers && !namesOnly;
  const show = (domains: DomainList, previous: DomainList | undefined): void => {
    const now = clock.date();
    const draw: DrawList = namesOnly ? drawNames : (all) => drawList(all, out.style, namespace === undefined, now);
    out.print(domains, () => {
      const [header = '', ...rows] = drawChanges(domains, previous, draw);
      const lines = needsHeader && rows.length > 0 ? [header, ...rows] : rows;
      needsHeader &&= rows.length === 0;
      return lines;
    });
    if (out.isForMachines || namesOnly) return;
    const where = namespace === undefined ? 'any namespace' : `namespace ${namespace}`;
    if (domains.items.length === 0 && !previous) notes.lines([`No ComputeDomains found in ${where}.`]);
    const [current, earlier] = [domains, previous].map((all) => (all ? drawListNotes(all, notes.style) : []));
    if (current && current.join() !== earlier?.join()) notes.lines(current);
  };
  if (!request.watch) return show(await read(), undefined);
  const selection = { resource: DOMAINS, namespace, labelSelector: request.selector };
  return watchDocument(session, { selection, read, show }, streams);
}

async function status({ subject, watch }: StatusRequest, { session, streams, out }: Context): Promise<void> {
  const domain = await domainOf(session, subject);
  if (!watch) return out.print(await reportInFull(session, domain), drawStatus);
  const { namespace, name } = domain.metadata;
  const read = async (): Promise<DomainReport> =>
    reportInFull(session, await findDomain({ ...session, namespace }, name));
  const show = (report: DomainReport, previous: DomainReport | undefined): void => {
    if (!out.isForMachines && (out.style.live || previous)) streams.stdout.write(out.style.live ? CLEAR_SCREEN : '\n');
    out.print(report, drawStatus);
  };
  const selection = {
    resource: DOMAINS,
    namespace,
    fieldSelector: fieldEquals('metadata.name', name),
  };
  return watchDocument(session, { selection, read, show }, streams);
}

async function wait(request: WaitRequest, { session, streams, out, notes }: Context): Promise<WaitOutcome['end']> {
  const stream = out.isForMachines ? streams.stderr : streams.stdout;
  const display = new ProgressDisplay(stream, styleFor(stream, process.env, false));
  const { report, end } = await waitFor(session, request, (progress) => display.show(progress)).finally(() =>
    display.end(),
  );
  const { namespace, name } = report.kind === 'Explanation' ? report.subject : report;
  if (end === 'timedOut') notes.lines([`timed out waiting for ${namespace}/${name}`]);
  out.print(report, drawWhy);
  return end;
}

async function racks({ rack, selector }: RacksRequest, { session, out, notes }: Context): Promise<void> {
  const fleet = await readFleet(session, await readRackNodes(session, selector));
  const namespace = fleet.hasAllDomains ? undefined : session.homeNamespace;
  const snapshots = await readSnapshots({ ...session, namespace }, fleet.domains);
  const reports = snapshots.map((snapshot) => reportDomain(snapshot, { kubectl: session.kubectl, minNodes: 0 }));
  const now = clock.date();
  const document = reportRacks(fleet, reports, now, rack);
  if (document.items.length > 0 || out.isForMachines) {
    return out.print(document, (_, style) => drawRacks(document, style, now, rack !== undefined));
  }
  const which = selector ? 'No node that the selector matches' : 'No node';
  notes.lines([`${which} has the label ${RACK_LABEL}, which NVIDIA's GPU feature discovery sets.`]);
}
