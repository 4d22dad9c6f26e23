/** What a Node's condition should say, from its daemon's report, its history and the rest of its rack. */
import {
  type HealthMemory,
  type HealthReport,
  type HealthVerdict,
  healthMemoryOf,
} from '@compute-domains/api/health-report';
import type { DaemonPod } from '@compute-domains/api/pod';
import { isDaemonsDoing, restartKey } from '@compute-domains/api/restarts';
import { oneLine } from '@compute-domains/api/text';
import { type CachedNode, rackOf } from '../cache/all-nodes.ts';

export interface Evidence {
  readonly node: CachedNode;
  /** Its resident daemon. */
  readonly pod: DaemonPod | undefined;
  /** From `comparableVersions`. */
  readonly rackVersions: readonly string[];
  /** Without self-tests nothing would ever clear a failure of IMEX, so none is held against a node. */
  readonly hasSelfTests: boolean;
  /** When the resident daemons were installed. No self-test could have cleared an earlier failure. */
  readonly installedAt?: string | undefined;
}

export interface Judgement {
  /** Undefined for a node that is none of our business. */
  readonly verdict: HealthVerdict | undefined;
  /** No daemon has reported. One may be about to, as when its pod is being replaced. */
  readonly lacksReport: boolean;
  readonly memory: Omit<HealthMemory, 'isSpared'>;
}

const LONGEST_MESSAGE = 512;

const fault = (reason: string, message: string): HealthVerdict => ({
  status: 'False',
  reason,
  message: oneLine(message, LONGEST_MESSAGE),
});

export function judgeNode(evidence: Evidence): Judgement {
  const { node, pod, hasSelfTests } = evidence;
  const report = currentReport(evidence);
  const memory = hasSelfTests ? remember(node, pod?.health) : {};
  const lacksReport = report?.fabric === undefined;
  if (!pod && !rackOf(node)) return { verdict: undefined, lacksReport, memory };

  const { fabric, imex } = report ?? {};
  // The hardware comes first, since a fault there is the likeliest cause of one of IMEX.
  const verdict =
    (fabric?.status === 'False' ? fabric : undefined) ??
    missingClique(node, report) ??
    (memory.imexFault && fault(memory.imexFault.reason, `${memory.imexFault.message}. ${UNTIL_TESTED}`)) ??
    oddDriver(report, evidence.rackVersions) ??
    (hasSelfTests ? pastFailure(evidence, memory) : undefined) ??
    (fabric?.status === 'True' && imex?.status === 'Unknown' ? imex : fabric) ??
    notChecked(evidence);
  return { verdict, lacksReport, memory };
}

const UNTIL_TESTED = 'The node stays marked until IMEX passes a self-test, which runs when the node is idle.';

/** A report stays on the pod when its daemon has stopped, and then says nothing about the present. */
function currentReport({ node, pod }: Evidence): HealthReport | undefined {
  return node.notReady === undefined && pod?.blocked === undefined && pod?.container !== 'down'
    ? pod?.health
    : undefined;
}

function remember(node: CachedNode, report: HealthReport | undefined): Judgement['memory'] {
  const { cleared, imexFault } = healthMemoryOf(node.annotations);
  const { imex, passedAfter } = report ?? {};
  // A node that has left every rack runs no IMEX, so no self-test would ever end what is held against it.
  if (report?.cliqueID === '' && !rackOf(node)) {
    const latest = node.restarts.at(-1);
    return { cleared: latest && restartKey(latest), imexFault: undefined };
  }
  if (imex?.status === 'True') return { cleared: passedAfter ?? cleared, imexFault: undefined };
  return { cleared, imexFault: imex?.status === 'False' ? imex : imexFault };
}

function pastFailure(
  { node: { restarts }, installedAt = '' }: Evidence,
  { cleared }: HealthMemory,
): HealthVerdict | undefined {
  const uncleared = restarts.slice(restarts.findLastIndex((restart) => restartKey(restart) === cleared) + 1);
  const latest = uncleared.findLast((restart) => restart.time >= installedAt && !isDaemonsDoing(restart));
  if (!latest) return undefined;
  const { domain, time, cause } = latest;
  return fault('IMEXFailedUnderJob', `IMEX ended under a job of ${domain} at ${time}: ${cause}. ${UNTIL_TESTED}`);
}

function missingClique(node: CachedNode, report: HealthReport | undefined): HealthVerdict | undefined {
  if (!rackOf(node) || report?.cliqueID !== '') return undefined;
  const advice =
    "Restart NVIDIA's kubelet plugin, then delete the daemon's pod. If the node has left the rack, remove its label.";
  return fault(
    'NoClique',
    `it has the label of rack ${rackOf(node)}, but its daemon was given no clique, so pods start without a channel. ${advice}`,
  );
}

/**
 * The driver versions that a node is compared with, its own included. `rack` has the nodes whose daemons share its clique.
 * Drivers are upgraded while a node is cordoned or down, and its daemon then still reports the old one. So such a report
 * must not count against a node that is back in service.
 */
export function comparableVersions(judged: CachedNode, rack: readonly Pick<Evidence, 'node' | 'pod'>[]): string[] {
  return rack
    .filter(({ node }) => node.notReady === undefined && (judged.cordoned || !node.cordoned))
    .flatMap(({ pod }) => pod?.health?.driverVersion ?? []);
}

/** Whether a change of a Node decides if its driver version counts, so that its rack must be judged again. */
export function concernsRack(before: CachedNode | undefined, after: CachedNode | undefined): boolean {
  if (!before || !after) return false;
  return before.cordoned !== after.cordoned || (before.notReady === undefined) !== (after.notReady === undefined);
}

/** Where no version is the most common, no node is more at fault than another. */
function oddDriver(report: HealthReport | undefined, rackVersions: readonly string[]): HealthVerdict | undefined {
  const own = report?.driverVersion;
  const counts = new Map<string, number>();
  for (const version of rackVersions) counts.set(version, (counts.get(version) ?? 0) + 1);
  const [most] = [...counts].sort(([a, x], [b, y]) => y - x || (a < b ? -1 : 1));
  if (!own || !most || (counts.get(own) ?? Infinity) >= most[1]) return undefined;
  // The count of the others is left out, or each node that is upgraded would rewrite the conditions of all the rest.
  return fault(
    'DriverMismatch',
    `it runs driver ${own}, and most of its rack runs ${most[0]}, so their IMEX will refuse it. Install the same driver.`,
  );
}

function notChecked({ node, pod }: Evidence): HealthVerdict {
  const causes: readonly (readonly [boolean, string])[] = [
    [node.notReady !== undefined, 'the node is not Ready'],
    [pod === undefined, 'the node has no resident daemon'],
    [pod?.blocked !== undefined || pod?.container === 'down', 'its daemon is not running'],
    [node.cordoned, 'a cordoned node is checked only by `kubectl computedomain check`'],
  ];
  const message = causes.find(([applies]) => applies)?.[1] ?? 'its daemon has not reported';
  return { status: 'Unknown', reason: 'NotChecked', message };
}
