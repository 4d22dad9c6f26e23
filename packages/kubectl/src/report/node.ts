/** What `why node/NAME` says about the node itself. */
import { RACK_LABEL } from '@compute-domains/api/names';
import { countOf } from '@compute-domains/api/text';
import type { Cause, DomainReport, Unseen } from './documents.ts';
import { podsOnNode, type WorkloadFinding } from './workload/findings.ts';
import { describeChannelHolders, describeUsers, holdersOf, labelCommand, labelOn } from './workload/holders.ts';
import { nodeFault } from './workload/kubelet.ts';
import { isGpuNode } from './workload/placement.ts';
import type { Scene } from './workload/scene.ts';

export function nodeFindings(name: string, scene: Scene): WorkloadFinding[] {
  const { nodes, devices } = scene.cluster;
  const node = nodes?.get(name);
  const label = labelOn(name, scene);
  const findings: (WorkloadFinding | undefined)[] = [nodeFault(name, scene)];
  if (node && isGpuNode(node) && devices?.has(name) === false) {
    const message = `NVIDIA's kubelet plugin publishes no devices on ${name}`;
    findings.push({ reason: 'NoDevices', message, command: podsOnNode(name) });
  }
  if (label?.isLeftOver)
    findings.push({ reason: 'NodeLabelLeftOver', message: label.message, command: labelCommand(name, label) });
  return findings.flatMap((finding) => finding ?? []);
}

export function nodeFacts(name: string, scene: Scene, reports: readonly DomainReport[]): string[] {
  const { nodes, devices, claims } = scene.cluster;
  const node = nodes?.get(name);
  const rack = node?.labels[RACK_LABEL];
  const holders = describeChannelHolders(holdersOf('channel', name, scene), undefined, scene);
  const daemons = holdersOf('daemon', name, scene);
  const warm = reports.filter((report) =>
    report.nodes.some((member) => member.name === name && member.role === 'Warm'),
  );
  const isFree = claims && holders.length === 0 && devices?.get(name)?.includes('channel');
  return [
    ...(rack ? [`It is in rack ${rack}.`] : []),
    ...(node && !isGpuNode(node) && devices?.has(name) === false ? ['It has neither GPU labels nor a channel.'] : []),
    ...(node?.cordoned ? ['It is cordoned.'] : []),
    ...holders.map(({ message }) => `${message.replace('the', 'Its')}.`),
    ...(isFree ? ['Its channel is free.'] : []),
    ...(daemons.length > 0 ? [`Its daemon device is held by ${describeUsers(daemons, scene)}.`] : []),
    ...warm.map((report) => `Its daemon is kept warm for domain ${report.namespace}/${report.name}.`),
    ...(nodes
      ? []
      : [
          `You may not read the node, so this covers only your ${countOf(scene.local.pods?.filter((pod) => pod.nodeName === name).length ?? 0, 'pod')} on it.`,
        ]),
  ];
}

export function unseenAboutNode({ cluster }: Scene): Unseen[] {
  const parts = [
    ['nodes', cluster.nodes],
    ['devices', cluster.devices],
    ['otherClaims', cluster.claims],
  ] as const;
  return parts.flatMap(([part, objects]) => (objects ? [] : part));
}

/** A Node remembers the restarts under every job. A user who cannot read it gets those of their own domains. */
export function nodeRestarts(name: string, scene: Scene): Cause[] {
  const ofDomains = [...scene.domains.values()].flatMap(({ metadata, status }) =>
    (status?.restarts ?? [])
      .filter(({ node }) => node === name)
      .map((record) => ({ ...record, domain: `${metadata.namespace}/${metadata.name}` })),
  );
  const records = scene.cluster.nodes?.get(name)?.restarts ?? ofDomains;
  const evidence = records.toReversed().map(({ time, cause, domain }) => {
    const isVisible = scene.cluster.domains !== undefined || domain.startsWith(`${scene.local.namespace}/`);
    return { message: `at ${time}, ${isVisible ? `in domain ${domain}, ` : ''}${cause}`, nodes: [name], pods: [] };
  });
  const nextStep = { text: "If it happens again and again, check the node's GPUs and driver.", command: null };
  return evidence.length > 0
    ? [{ reason: 'IMEXRestarted', blocking: false, holdsPods: false, failsJob: false, evidence, nextStep }]
    : [];
}
