/** Reads nodes, and what is published and held on them. */

import { devicesByNode, parseSlice, parseTaintRule } from '@compute-domains/api/devices';
import { countGpus, GPU_DRIVER, parseDeviceClass } from '@compute-domains/api/gpus';
import { AUTOMATIC_LABEL, DOMAINS, DRIVER_NAME } from '@compute-domains/api/names';
import { parseNode } from '@compute-domains/api/room';
import { fieldEquals, NODES, PODS } from '@compute-domains/kube/client/resource';
import { parseClaim } from '../state/claim.ts';
import { parseJobDomain } from '../state/domain.ts';
import { parsePod } from '../state/pod.ts';
import type { Extras } from '../state/state.ts';
import { draResource, listAll, listDra, listIfAllowed, type Reader } from './access.ts';

/** Up to this many nodes are read one by one. For more, one list of the fleet costs less. */
const MOST_READ_SINGLY = 50;

export function selectionsFor(field: string, names: readonly string[] | undefined, all: readonly string[]): string[] {
  return names && names.length <= MOST_READ_SINGLY ? names.map((name) => fieldEquals(field, name)) : [...all];
}

/** Without names, all that the selector matches. */
export async function readNodes(
  reader: Reader,
  names?: readonly string[],
  labelSelector?: string,
): Promise<Extras['nodes']> {
  const selections = selectionsFor('metadata.name', names, ['']).map((fieldSelector) => ({
    resource: NODES,
    fieldSelector,
    labelSelector,
  }));
  const nodes = await listAll(reader, selections, parseNode);
  return nodes && new Map(nodes.map((node) => [node.name, node]));
}

/** Administrators' taints are in other versions than the rest of the group, for as long as they are not stable. */
const TAINT_RULES = ['v1', 'v1beta2', 'v1alpha3'].map((version) => ({
  resource: { apiVersion: `resource.k8s.io/${version}`, kind: 'DeviceTaintRule', plural: 'devicetaintrules' },
}));

export async function readDevices(reader: Reader, nodeNames?: readonly string[]): Promise<Extras['devices']> {
  const resource = await draResource(reader, 'ResourceSlice');
  if (!resource) return new Map();
  const fields = selectionsFor(
    'spec.nodeName',
    nodeNames,
    [DRIVER_NAME, GPU_DRIVER].map((name) => `spec.driver=${name}`),
  );
  const [slices, rules] = await Promise.all([
    listAll(
      reader,
      fields.map((fieldSelector) => ({ resource, fieldSelector })),
      parseSlice,
    ),
    nodeNames ? [] : listAll(reader, TAINT_RULES, parseTaintRule),
  ]);
  return slices && devicesByNode(slices, rules);
}

/** Claims are read before domains. In the other order, a domain that was created meanwhile would look deleted. */
export async function readClaimsAndDomains(reader: Reader): Promise<Pick<Extras, 'claims' | 'domains'>> {
  const claims = await listDra(reader, 'ResourceClaim', {}, parseClaim);
  return { claims, domains: await listIfAllowed(reader, { resource: DOMAINS }, parseJobDomain) };
}

/**
 * Nodes are read before claims, and claims before pods. In another order, the label of a node that has just been claimed,
 * or the claim of a new pod, would look left over, and the advice to remove it would stop IMEX under a job.
 */
export async function readFleet(reader: Reader, labelSelector?: string): Promise<Extras> {
  const nodes = await readNodes(reader, undefined, labelSelector);
  const [devices, deviceClasses, { claims, domains }] = await Promise.all([
    readDevices(reader),
    listDra(reader, 'DeviceClass', {}, parseDeviceClass),
    readClaimsAndDomains(reader),
  ]);
  const holders = new Set(claims?.flatMap(({ pods }) => pods.map(({ uid }) => uid)));
  const pods = await listIfAllowed(reader, { resource: PODS }, (raw) => {
    const pod = parsePod(raw);
    const mayTakeNode = holders.has(pod.uid) || AUTOMATIC_LABEL in pod.labels;
    return mayTakeNode || countGpus(pod.requests, deviceClasses) > 0 ? pod : undefined;
  });
  return { nodes, devices, deviceClasses, claims, domains, pods };
}
