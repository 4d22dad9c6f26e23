import { randomBytes } from 'node:crypto';
import { parseClique } from '@compute-domains/api/clique';
import { CONNECTED } from '@compute-domains/api/health-report';
import { RACK_CHECK_ANNOTATION, type RackCheck } from '@compute-domains/api/link-check';
import { CLIQUES, DOMAIN_LABEL, DOMAINS, RACK_LABEL, RESIDENT_DAEMON_SET } from '@compute-domains/api/names';
import { parseDaemonPod } from '@compute-domains/api/pod';
import { parseNode } from '@compute-domains/api/room';
import { firstFew } from '@compute-domains/api/text';
import { isAbsent } from '@compute-domains/kube/client/api-error';
import { NODES, type ObjectRef, PODS } from '@compute-domains/kube/client/resource';
import { systemClock as clock, sleep } from '@compute-domains/service/clock';
import { parseDuration } from '@compute-domains/service/duration';
import { UsageError } from '@compute-domains/service/errors';
import { Argument } from 'commander';
import { describeFailure, isFinal } from '../failure.ts';
import { readFleet } from '../load/fleet.ts';
import { findResidentDaemonSet } from '../load/residents.ts';
import { drawCheck } from '../render/check.ts';
import { type Progress, ProgressDisplay } from '../render/progress.ts';
import { styleFor } from '../render/style.ts';
import { type CheckObjects, judgeCheck, type RackCheckReport, whyBusy } from '../report/check.ts';
import { type Rack, reportRacks } from '../report/racks.ts';
import type { Session } from '../session.ts';
import { domainStateOf, statusOnly } from '../state/domain.ts';
import { parseMeta } from '../state/metadata.ts';
import { type Command, flag } from './command.ts';

const DEFAULT_TIMEOUT_MS = 30_000;
const LONGEST_TIMEOUT_MS = 600_000;
/** If this program is killed, the controller deletes the domain this long after the time-out. */
const SPARE_SECONDS = 5;
/** Three short lists. The operator's role may not watch pods or Nodes. */
const POLL_MS = 500;
const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

export const checkCommand: Command<{ readonly rack: string; readonly timeout?: number }> = {
  name: 'check',
  description: "test IMEX's connections between the idle nodes of a rack (not NVLink's bandwidth)",
  argument: new Argument('<rack>', 'its ID, the start of that, or one of its nodes'),
  flags: [flag('--timeout <duration>', 'how long to wait for every link, up to 10m (default: 30s)', parseTimeout)],
  examples: [['Test the rack of a repaired node before uncordoning it', 'check gpu-17']],
  async run({ rack: asked, timeout = DEFAULT_TIMEOUT_MS }, { connect, streams, out, notes }) {
    const session = await connect();
    const [rack, namespace] = await Promise.all([readRack(session, asked), findDriverNamespace(session)]);
    const idle = rack.nodes.filter((node) => !whyBusy(node)).map(({ name }) => name);
    if (idle.length === 0) {
      throw new UsageError(`rack ${rack.id} has no idle node; busy: ${firstFew(rack.nodes.map(({ name }) => name))}`);
    }
    const named = rack.nodes.find(({ name }) => name === asked);
    const whyNot = named && whyBusy(named);
    if (whyNot) throw new UsageError(`cannot test ${asked}: ${whyNot}. To test the rest of its rack, name ${rack.id}`);
    // The name is chosen here, so that the domain can be found again if the reply to its creation is lost.
    const ref = { resource: DOMAINS, namespace, name: `rack-check-${randomBytes(4).toString('hex')}` };
    const display = new ProgressDisplay(streams.stderr, styleFor(streams.stderr, process.env, false), clock);
    const interruption = new AbortController();
    const interrupt = (): void => interruption.abort(new UsageError('interrupted'));
    // A second signal ends the program as usual.
    for (const signal of SIGNALS) process.once(signal, interrupt);
    try {
      const check = { nodes: idle, seconds: Math.ceil(timeout / 1000) + SPARE_SECONDS };
      const domainUID = await createDomain(session, ref, check);
      const read = (): Promise<CheckObjects> => readCheck(session, rack, namespace, domainUID, interruption.signal);
      const report = await untilSettled(session, read, timeout, display, interruption.signal).finally(() =>
        display.end(),
      );
      out.print(report, drawCheck);
      return report.healthy;
    } finally {
      await deleteDomain(session, ref).catch((error: unknown) => {
        const cause = describeFailure(error, session.server);
        notes.lines([`could not delete ComputeDomain ${namespace}/${ref.name}, so the controller will: ${cause}`]);
      });
      for (const signal of SIGNALS) process.off(signal, interrupt);
    }
  },
};

function parseTimeout(text: string): number {
  const ms = parseDuration(text);
  if (ms <= 0 || ms > LONGEST_TIMEOUT_MS) throw new Error(`${JSON.stringify(text)} is not above 0 and at most 10m`);
  return ms;
}

async function readRack({ reader }: Session, name: string): Promise<Rack> {
  const fleet = await readFleet(reader, RACK_LABEL);
  if (!fleet.nodes) throw new UsageError('access refused: you may not list nodes');
  const domains = (fleet.domains ?? []).map((domain) => domainStateOf(statusOnly(domain)));
  const [rack] = reportRacks(fleet, domains, clock.date(), [name]).items;
  if (!rack) throw new UsageError(`no rack is named ${JSON.stringify(name)}`);
  return rack;
}

async function findDriverNamespace(session: Session): Promise<string> {
  const daemonSet = await findResidentDaemonSet(session);
  if (!daemonSet) throw new UsageError('access refused: you may not list DaemonSets; give --driver-namespace');
  if (daemonSet === 'missing')
    throw new UsageError(`there is no DaemonSet ${RESIDENT_DAEMON_SET}, so no daemon could run the check`);
  return daemonSet.metadata.namespace ?? '';
}

async function createDomain(
  { client }: Session,
  { resource, namespace, name }: ObjectRef,
  check: RackCheck,
): Promise<string> {
  const body = {
    apiVersion: resource.apiVersion,
    kind: resource.kind,
    metadata: { name, annotations: { [RACK_CHECK_ANNOTATION]: JSON.stringify(check) } },
    spec: { numNodes: 0, channel: { resourceClaimTemplate: { name } } },
  };
  return parseMeta(await client.write({ verb: 'create', target: { resource, namespace }, body })).uid;
}

async function deleteDomain({ client }: Session, target: ObjectRef): Promise<void> {
  const raw = await client.get(target);
  if (raw === undefined) return;
  await client
    .write({ verb: 'delete', target, body: { preconditions: { uid: parseMeta(raw).uid } } })
    .catch((error: unknown) => {
      if (!isAbsent(error)) throw error;
    });
}

async function readCheck(
  { client }: Session,
  rack: Rack,
  namespace: string,
  domainUID: string,
  signal: AbortSignal,
): Promise<CheckObjects> {
  const ofDomain = { namespace, labelSelector: `${DOMAIN_LABEL}=${domainUID}` };
  const [pods, cliques] = await Promise.all([
    client.list({ resource: PODS, ...ofDomain }, parseDaemonPod, { signal }),
    client.list({ resource: CLIQUES, ...ofDomain }, parseClique, { signal }),
  ]);
  // Nodes come last. A daemon that has left for a job then shows as busy, and never as missing.
  const nodes = await client.list({ resource: NODES, labelSelector: `${RACK_LABEL}=${rack.id}` }, parseNode, {
    signal,
  });
  return {
    rack,
    domainUID,
    nodes: new Map(nodes.items.map((node) => [node.name, node])),
    pods: pods.items,
    entries: cliques.items.flatMap(({ daemons }) => daemons),
  };
}

async function untilSettled(
  { server }: Session,
  read: () => Promise<CheckObjects>,
  timeoutMs: number,
  display: ProgressDisplay,
  signal: AbortSignal,
): Promise<RackCheckReport> {
  const deadline = clock.now() + timeoutMs;
  for (; ; await sleep(clock, Math.min(POLL_MS, deadline - clock.now()), signal)) {
    signal.throwIfAborted();
    const isLast = clock.now() >= deadline;
    try {
      const { report, isSettled } = judgeCheck(await read());
      if (isSettled || isLast) return report;
      display.show({ summary: progressOf(report), fault: undefined });
    } catch (error) {
      signal.throwIfAborted();
      if (isLast || isFinal(error)) throw error;
      display.show({ fault: describeFailure(error, server) });
    }
  }
}

function progressOf({ nodes }: RackCheckReport): Progress['summary'] {
  const expectedNodes = nodes.filter(({ result }) => result !== 'Skipped').length;
  const up = nodes.flatMap(({ links }) => (links ? [Object.values(links)] : []));
  const linked = up.filter((states) => states.filter((state) => state === CONNECTED).length === expectedNodes - 1);
  const reason = up.length < expectedNodes ? 'StartingIMEX' : 'WaitingForLinks';
  return { readyNodes: linked.length, joinedNodes: up.length, expectedNodes, reason };
}
