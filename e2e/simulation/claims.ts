import { DRIVER_NAME } from '@compute-domains/api/names';

export function claimSpecFor(domainUID: string): object {
  const parameters = { kind: 'ComputeDomainChannelConfig', domainID: domainUID };
  return { devices: { config: [{ opaque: { driver: DRIVER_NAME, parameters } }] } };
}

/** The status that the scheduler gives a claim. A pod's name is its UID too. */
export function allocationOn(nodeName: string, podName: string): object {
  const matchFields = [{ key: 'metadata.name', operator: 'In', values: [nodeName] }];
  const allocation = { nodeSelector: { nodeSelectorTerms: [{ matchFields }] } };
  return { allocation, reservedFor: [{ resource: 'pods', name: podName, uid: podName }] };
}
