import type { CrdFlavor } from '@compute-domains/api/domain';
import { CHANNEL_DEVICE_CLASS, DAEMON_DEVICE_CLASS, DOMAIN_LABEL } from '@compute-domains/api/names';
import { countOf, firstFew } from '@compute-domains/api/text';
import { actingControllers, type Controllers, judgeControllers, keyOf } from './controllers.ts';
import { type Check, type Diagnosis, OUTPUT_VERSION, withCleanText } from './documents.ts';
import { kubectlCommand } from './next-steps.ts';

export type CrdState = CrdFlavor | 'missing' | 'unreadable';

/** A part is undefined when the user may not read it. */
export interface Installation {
  readonly domainCrd: CrdState;
  readonly cliqueCrd: CrdState;
  readonly deviceClasses: readonly string[] | 'unserved' | undefined;
  readonly controllers: Controllers;
  readonly labelledNodes: readonly { readonly name: string; readonly domainUID: string }[] | undefined;
  readonly domainUIDs: ReadonlySet<string> | undefined;
}

/** The result, the message, the next step, and the arguments to kubectl that go with that. */
type Outcome = readonly [Check['result'], string, string?, string[]?];

export function diagnose(installation: Installation, kubectl: readonly string[]): Diagnosis {
  const outcomes: [Check['name'], Outcome][] = [
    ['CRDs', checkCrds(installation)],
    ['DeviceClasses', checkDeviceClasses(installation)],
    ['Leader', checkLeader(installation.controllers)],
    ['SingleController', checkSingleController(installation.controllers)],
    ['NodeLabels', checkNodeLabels(installation)],
  ];
  const checks = outcomes.map(([name, [result, message, text, args]]): Check => {
    const command = args ? kubectlCommand(kubectl, args) : null;
    return { name, result, message, nextStep: text ? { text, command } : null };
  });
  const healthy = checks.every(({ result }) => result !== 'Fail');
  return withCleanText({ apiVersion: OUTPUT_VERSION, kind: 'Diagnosis', healthy, checks });
}

const APPLY_CRDS =
  "Apply the chart's CRDs: helm show crds <chart> | kubectl apply --server-side --force-conflicts -f -";

function checkCrds({ domainCrd, cliqueCrd }: Installation): Outcome {
  const kinds = (state: CrdState): string =>
    [...(domainCrd === state ? ['ComputeDomain'] : []), ...(cliqueCrd === state ? ['ComputeDomainClique'] : [])].join(
      ' and ',
    );
  if (kinds('missing')) return ['Fail', `no CRD for ${kinds('missing')}`, APPLY_CRDS];
  if (kinds('unreadable')) return ['Unknown', 'you may not read CRDs'];
  if (!kinds('stock')) return ['Pass', "this project's, with conditions, reasons and columns"];
  return ['Warn', `NVIDIA's stock CRD for ${kinds('stock')}: it works, but stores no reasons`, APPLY_CRDS];
}

function checkDeviceClasses({ deviceClasses }: Installation): Outcome {
  if (!deviceClasses) return ['Unknown', 'you may not list device classes'];
  if (deviceClasses === 'unserved') {
    return ['Fail', 'the cluster does not serve resource.k8s.io', 'Turn Dynamic Resource Allocation on.'];
  }
  const missing = [DAEMON_DEVICE_CLASS, CHANNEL_DEVICE_CLASS].filter((name) => !deviceClasses.includes(name));
  if (missing.length === 0) return ['Pass', 'those of the daemon and of the channel exist'];
  return ['Fail', `missing: ${missing.join(', ')}`, "Install NVIDIA's DRA driver with ComputeDomains enabled."];
}

function checkLeader(controllers: Controllers): Outcome {
  const { state, message } = judgeControllers(controllers);
  if (state === 'Live') return ['Pass', message];
  if (state === 'Unknown' && !controllers.exhaustive) return ['Unknown', 'you may not list Deployments and leases'];
  const deployment = controllers.deployments.find(({ replicas }) => replicas > 0) ?? controllers.deployments[0];
  if (!deployment) return ['Fail', message, 'Install the chart, or start the controller with leader election.'];
  const describe = ['describe', '-n', deployment.namespace, `deployment/${deployment.name}`];
  return ['Fail', message, 'See why the controller is not running, or read its log.', describe];
}

const RETIRE = "Keep one. To retire NVIDIA's, set controller.replicas=0 in its chart.";

function checkSingleController(controllers: Controllers): Outcome {
  const acting = actingControllers(controllers);
  if (acting.length > 1) return ['Fail', `controllers compete: ${firstFew(acting)}`, RETIRE];
  const scaledUp = controllers.deployments.filter(({ replicas }) => replicas > 0);
  if (scaledUp.length > 1) {
    return ['Warn', `Deployments ${firstFew(scaledUp.map(keyOf))} share a lease, so either may lead`, RETIRE];
  }
  if (!controllers.exhaustive) return ['Unknown', 'you may not list Deployments and leases across the cluster'];
  return ['Pass', 'no second controller was found'];
}

/** A command for more would not fit on a screen, and the controller removes them all anyway. */
const MOST_NODES_IN_A_COMMAND = 10;

function checkNodeLabels({ labelledNodes, domainUIDs }: Installation): Outcome {
  if (!labelledNodes || !domainUIDs) return ['Unknown', 'you may not list nodes and the domains of all namespaces'];
  const stale = labelledNodes.filter(({ domainUID }) => !domainUIDs.has(domainUID)).map(({ name }) => name);
  if (stale.length === 0)
    return ['Pass', `${countOf(labelledNodes.length, 'node')} labelled, none for a deleted domain`];
  return [
    'Fail',
    `${countOf(stale.length, 'node')} labelled for a deleted domain: ${firstFew(stale)}`,
    'Such a node can join no other domain. A live controller removes the label; without one, do it by hand.',
    ['label', 'nodes', ...stale.slice(0, MOST_NODES_IN_A_COMMAND), `${DOMAIN_LABEL}-`],
  ];
}
