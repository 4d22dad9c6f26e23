import type { Clique } from '@compute-domains/api/clique';
import { DOMAIN_LABEL, HINT_LABEL } from '@compute-domains/api/names';
import type { KubeObject, ObjectRef } from '@compute-domains/kube/client/resource';
import type { Api } from '../control-plane/api.ts';
import type { ControlPlane } from '../control-plane/control-plane.ts';
import { intersect } from '../invariants/spans.ts';
import { isWrite, type SeenRequest } from '../network/interceptor.ts';
import type { Link } from '../network/link.ts';
import type { ImexRun } from '../nodes/imex-journal.ts';
import type { SimNode } from '../nodes/sim-node.ts';
import type { Simulator } from '../nodes/simulator.ts';
import type { ControllerProcess } from '../processes/controller-process.ts';
import { sinceBoot } from '../processes/proc.ts';
import type { FaultLog } from './fault-log.ts';
import type { ControllerRecord, History, Restore } from './history.ts';
import { labelWritesOf } from './label-writes.ts';
import { parseMeta, type Recorder } from './recorder.ts';
import { needsOf, servicesOf } from './services.ts';
import { termsOf } from './terms.ts';

/** How long nothing may be written before a scenario counts as settled. */
export const QUIET_MS = 1200;

export interface Cast extends Pick<History, 'maxNodes' | 'logs'> {
  readonly plane: ControlPlane;
  readonly api: Api;
  readonly controllers: readonly (ControllerProcess & { readonly link: Link })[];
  readonly recorder: Recorder;
  readonly simulator: Simulator;
  requests(): (SeenRequest & { source: string })[];
}

function canRunDaemon(node: SimNode | undefined): boolean {
  return node?.kubeletIsUp === true && (node.startsContainers || node.pod?.daemon !== undefined);
}

/** Gathers all that has happened in a scenario into the history that the invariants are checked on. */
export class HistoryBuilder {
  /** The scenario's own writes to cliques. */
  readonly tampered: { at: number; before?: Clique; after: Clique }[] = [];
  readonly restores: Restore[] = [];
  /** The objects that are not ours, and the versions that they must keep. */
  readonly foreign: { ref: ObjectRef; version: string }[] = [];
  readonly #cast: Cast;

  constructor(cast: Cast) {
    this.#cast = cast;
  }

  dependents(): History['final']['dependents'] {
    const { daemonSets, templates, cliques, nodes, hints, pods } = this.#cast.recorder;
    const isForeign = ({ metadata }: KubeObject): boolean =>
      this.foreign.some(({ version }) => version === metadata.resourceVersion);
    const labelled = Object.entries({ daemonSets, templates, cliques, nodes }).flatMap(([kind, { current }]) =>
      current
        .filter((object) => !isForeign(object))
        .map(({ metadata }) => ({ what: `${kind}/${metadata.name}`, domainUID: metadata.labels?.[DOMAIN_LABEL] })),
    );
    const all = [
      ...labelled,
      ...hints.current.map(({ metadata }) => ({
        what: `the hint on ${metadata.name}`,
        domainUID: metadata.labels?.[HINT_LABEL],
      })),
      // A resident daemon cannot take the label off its pod while its node has no power, or its container is kept down.
      ...pods.current
        .filter(({ resident, nodeName }) => !resident || canRunDaemon(this.#cast.simulator.nodes.get(nodeName)))
        .map(({ metadata, domainUID }) => ({ what: `pods/${metadata.name}`, domainUID })),
    ];
    return all.flatMap(({ what, domainUID }) => (domainUID ? { what, domainUID } : []));
  }

  async history(): Promise<History> {
    const foreign = await Promise.all(
      this.foreign.map(async ({ ref, version }) => {
        const raw = await this.#cast.api.get(ref);
        return {
          what: `${ref.resource.plural}/${ref.name}`,
          was: version,
          is: raw ? parseMeta(raw).metadata.resourceVersion : undefined,
        };
      }),
    );
    const nodes = [...this.#cast.simulator.nodes.values()];
    const imexRuns = new Map(nodes.map((node) => [node.name, node.imexRuns()]));
    const { cliques, domains, pods, claims, hints, nodes: labelled } = this.#cast.recorder;
    const quietFrom = sinceBoot() - QUIET_MS;
    // Nothing tells the controller when a refusal ends, so it must keep asking; a refused create changes nothing.
    const isRetryOfRefusal = ({ method, code }: SeenRequest): boolean =>
      method === 'POST' && (code === 403 || code === 422);
    const requests = this.#cast.requests();
    const lateRequests = requests.filter(
      (request) => request.at > quietFrom && isWrite(request) && !isRetryOfRefusal(request),
    );
    const lateChanges = [...cliques.changes, ...domains.changes].filter(({ at }) => at > quietFrom);
    const needs = needsOf({ labelChanges: labelled.changes, hintChanges: hints.changes });
    return {
      now: sinceBoot(),
      maxNodes: this.#cast.maxNodes,
      cliqueChanges: cliques.changes,
      domainChanges: domains.changes,
      podChanges: pods.changes,
      claimChanges: claims.changes,
      labelChanges: labelled.changes,
      hintChanges: hints.changes,
      labelWrites: labelWritesOf(requests),
      workloads: this.#cast.simulator.workloads.flatMap(({ ref, node, domainUID, times: { runningAt, endedAt } }) =>
        domainUID && runningAt ? { name: ref.name, node: node.name, domainUID, runningAt, endedAt } : [],
      ),
      controllers: this.#controllers(),
      faults: this.#faults(),
      restores: this.restores,
      // An edit that changes nothing is answered with the version that a program wrote.
      tampered: this.tampered.filter(
        ({ before, after }) => before?.metadata.resourceVersion !== after.metadata.resourceVersion,
      ),
      deletions: requests.filter(({ method, code = 500 }) => method === 'DELETE' && code < 300),
      logs: this.#cast.logs,
      daemons: this.#cast.simulator.runs.flatMap(({ child: { pid }, domainUID, ...rest }) => {
        const isOwn = ({ daemonPid, startedAt }: ImexRun): boolean =>
          daemonPid === pid && startedAt > rest.startedAt - 50 && startedAt < (rest.endedAt ?? Infinity) + 50;
        const run = {
          ...rest,
          pid,
          interruptedAt: rest.dismissedAt,
          imexRuns: imexRuns.get(rest.node)?.filter(isOwn) ?? [],
        };
        if (domainUID !== undefined) return { ...run, domainUID };
        const own = requests.filter(
          ({ source, path, podPatch }) => source === run.node && (!podPatch || path.includes(`/pods/${run.pod}`)),
        );
        return servicesOf(run, own, needs);
      }),
      final: {
        domains: domains.current,
        cliques: cliques.current,
        claims: claims.current,
        nodes: nodes.map((node) => ({
          name: node.name,
          hosts: node.imex() ? node.hosts() : [],
          isDead: !node.kubeletIsUp,
          imexIsUnready: node.imexIsUnready,
        })),
        dependents: this.dependents(),
        foreign,
        lateWrites: [
          ...lateRequests.map(({ source, method, path }) => `${source} ${method} ${path}`),
          ...lateChanges.map(({ before, after }) => `a change of ${(after ?? before)?.metadata.name}`),
        ],
      },
    };
  }

  #controllers(): ControllerRecord[] {
    const { controllers, recorder } = this.#cast;
    return controllers.map(({ name, link, startedAt, readyAt, stoppedAt, protectsAll, keepWarmMs }) => {
      const running = [{ from: readyAt, to: stoppedAt }];
      const isCandidate = link.http.requests.some(({ path }) => path.includes('/leases'));
      return {
        name,
        protectsAll,
        keepWarmMs,
        terms: isCandidate ? intersect(running, termsOf(name, startedAt, recorder.leases.changes)) : running,
      };
    });
  }

  #faults(): History['faults'] {
    const { plane, controllers, simulator } = this.#cast;
    const of = (program: string, ...parts: { readonly faults: FaultLog }[]): History['faults'] =>
      parts.flatMap(({ faults }) => faults.records.map((record) => ({ ...record, program })));
    const nodes = [...simulator.nodes.values()];
    return [
      ...plane.faults.records,
      ...controllers.flatMap((controller) =>
        of(controller.name, controller, controller.link.tcp, controller.link.http),
      ),
      ...nodes.flatMap((node) => of(node.name, node, ...(node.hasLink ? [node.link.tcp, node.link.http] : []))),
      ...simulator.runs.flatMap(({ node, child }) => of(node, child)),
    ];
  }
}
