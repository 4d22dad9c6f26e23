import { CHANNEL_DEVICE_CLASS, DRIVER_NAME } from '@compute-domains/api/names';

export function claimSpecFor(domainUID: string): object {
  const parameters = { kind: 'ComputeDomainChannelConfig', domainID: domainUID };
  const requests = [{ name: 'channel', exactly: { deviceClassName: CHANNEL_DEVICE_CLASS } }];
  return { devices: { requests, config: [{ opaque: { driver: DRIVER_NAME, parameters } }] } };
}

/** The status that the scheduler gives a claim. A pod's name is its UID too. */
export function allocationOn(nodeName: string, podName: string): object {
  const matchFields = [{ key: 'metadata.name', operator: 'In', values: [nodeName] }];
  const allocation = { nodeSelector: { nodeSelectorTerms: [{ matchFields }] } };
  return { allocation, reservedFor: [{ resource: 'pods', name: podName, uid: podName }] };
}
