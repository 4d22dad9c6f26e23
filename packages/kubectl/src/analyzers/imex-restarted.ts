import { type DomainRestart, RESTART_EVENT_REASON } from '@compute-domains/api/restarts';
import { groupBy } from '../group.ts';
import { eventsOf, type State } from '../state/state.ts';
import { type Analyzer, eachDomain, type Finding, onDaemonPod } from './analyzer.ts';

const AGAIN = "If it happens again and again, check the node's GPUs and driver.";

export const imexRestarted: Analyzer<'IMEXRestarted'> = {
  order: 800,
  reasons: {
    IMEXRestarted: [
      'fatal',
      'IMEX restarted under a job. It is a note if no container from that time runs.',
      "A restart ends the node's memory exports, so a job that was running then has probably failed or hung: restart it.",
    ],
  },
  run: (state) => (state.subject.kind === 'node' ? ofNode(state) : [...ofDomains(state), ...underFailedPods(state)]),
};

function found({ time, node, cause }: DomainRestart): Finding<'IMEXRestarted'> {
  return { reason: 'IMEXRestarted', message: `at ${time}, ${cause}`, nodes: [node], effect: 'note' };
}

/** A container that ran then, and runs still, has lost its memory exports for good. */
function ranThrough(pods: State['pods'], at: number): boolean {
  return pods.some(({ startedAt, terminating, domain }) => domain && !terminating && startedAt <= at);
}

const ofDomains = eachDomain<'IMEXRestarted'>((domain, state) => {
  const { summary, nodesByName } = domain;
  const { kind, name } = state.subject;
  const pods = state.pods.filter((pod) => pod.domain === domain && (kind !== 'pod' || pod.name === name));
  // NVIDIA's CRD stores no restarts, and a tenant cannot read the Nodes. The controller's Warnings are then all there is.
  const warnings =
    summary.restarts.length > 0 ? [] : eventsOf(state, summary).filter((e) => e.reason === RESTART_EVENT_REASON);
  const restarts = [
    ...summary.restarts.flatMap((restart) => {
      // While IMEX is still down for the same cause, the node's own reason says it.
      const node = nodesByName.get(restart.node);
      const isSaid = node?.reason === 'IMEXExited' && node.message === restart.cause;
      return isSaid ? [] : { ...found(restart), command: onDaemonPod('logs', node), at: Date.parse(restart.time) };
    }),
    ...warnings.map(({ message, at }) => ({ reason: 'IMEXRestarted' as const, message, at })),
  ];
  return restarts.toReversed().flatMap(({ at, ...finding }): Finding<'IMEXRestarted'>[] => {
    if (ranThrough(pods, at)) return [{ ...finding, effect: 'fatal', final: true }];
    const mayHaveHarmed =
      !state.local.pods || pods.some(({ createdAt, phase }) => phase !== 'Succeeded' && !(createdAt > at));
    if (mayHaveHarmed) return [{ ...finding, effect: 'note' }];
    return kind === 'domain'
      ? [{ ...finding, effect: 'note', nextStep: `No pod from that time is left. ${AGAIN}` }]
      : [];
  });
});

/** A job that has ended is not told its domain's present state. But a restart while it ran may be why it failed. */
function underFailedPods({ pods }: State): Finding<'IMEXRestarted'>[] {
  const failed = pods.filter(({ stage, domain }) => stage === 'failed' && !domain);
  const nextStep = "That ended the node's memory exports, which may be why the pods failed.";
  return [...groupBy(failed, ({ channel }) => channel?.domain)].flatMap(([domain, users]) => {
    const ranAt = (time: string): boolean =>
      users.some(
        ({ createdAt, containers }) =>
          createdAt <= Date.parse(time) && containers.some(({ state }) => (state.terminated?.finishedAt ?? '') >= time),
      );
    return (domain?.status?.restarts ?? [])
      .filter(({ time }) => ranAt(time))
      .map((restart) => ({ ...found(restart), nextStep }));
  });
}

/** A Node remembers the restarts under every job. A user who cannot read it gets those of their own domains. */
function ofNode({ subject: { name: node }, extras, local, knownDomains, pods }: State): Finding<'IMEXRestarted'>[] {
  const stored = [...knownDomains.values()].flatMap(({ metadata, status }) =>
    (status?.restarts ?? []).flatMap((each) =>
      each.node === node ? { ...each, domain: `${metadata.namespace}/${metadata.name}` } : [],
    ),
  );
  return (extras.nodes?.get(node)?.restarts ?? stored).toReversed().map(({ time, cause, domain }) => {
    const isVisible = extras.domains !== undefined || domain.startsWith(`${local.namespace}/`);
    const finding = found({ time, node, cause: `${isVisible ? `in domain ${domain}, ` : ''}${cause}` });
    return ranThrough(pods, Date.parse(time))
      ? { ...finding, effect: 'fatal', final: true }
      : { ...finding, nextStep: AGAIN };
  });
}
