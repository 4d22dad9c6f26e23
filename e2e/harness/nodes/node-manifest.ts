import { RACK_LABEL } from '@compute-domains/api/names';

export const GPU_RESOURCE = 'nvidia.com/gpu';
export const HOSTNAME_LABEL = 'kubernetes.io/hostname';

/** A GB200 node as its kubelet, the device plugin and GPU feature discovery would register it. */
export function nodeManifest(name: string, cliqueID: string): object {
  const labels = {
    [HOSTNAME_LABEL]: name,
    'kubernetes.io/os': 'linux',
    'nvidia.com/gpu.present': 'true',
    ...(cliqueID && { [RACK_LABEL]: cliqueID }),
  };
  const capacity = { cpu: '144', memory: '960Gi', 'ephemeral-storage': '1Ti', pods: '110', [GPU_RESOURCE]: '4' };
  const conditions = [{ type: 'Ready', status: 'True', reason: 'KubeletReady' }];
  return { metadata: { name, labels }, status: { capacity, allocatable: capacity, conditions } };
}
