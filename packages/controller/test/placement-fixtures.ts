import { RACK_LABEL } from '@compute-domains/api/names';
import { sumOf } from '@compute-domains/api/requests';
import { nodeRoom, parseNode } from '@compute-domains/api/room';
import type { Gang, GangPod } from '../src/placement/blocks.ts';
import type { Host, Need } from '../src/placement/fleet.ts';
import { fixedSize } from '../src/placement/size.ts';

export function host(
  name,
  rack,
  {
    labels = {},
    spec = {},
    conditions = [],
    cpus = 0,
    pods = [{ priority: 0, requests: { cpu: cpus * 1000 } }],
    isHeld = false,
    leftBy = undefined,
  } = {},
): Host {
  const node = parseNode({
    metadata: { name, uid: name, resourceVersion: '1', labels: { [RACK_LABEL]: rack, ...labels } },
    spec,
    status: { allocatable: { cpu: '8', 'nvidia.com/gpu': '4' }, conditions },
  });
  const room = nodeRoom({ node, devices: undefined, held: [], requestedGpus: 0 });
  return { room: { ...room, isHeld }, requested: sumOf(pods.map(({ requests }) => requests)), pods, leftBy };
}

export function racks(sizes: Record<string, number>): Host[] {
  return Object.entries(sizes).flatMap(([rack, size]) =>
    Array.from({ length: size }, (_, n) => host(`${rack}-${n}`, rack)),
  );
}

export function need(nodeSelector = {}, cpus = 1): Need {
  const placement = { nodeSelector, terms: [], tolerations: [] };
  const requests = { cpu: cpus * 1000, 'nvidia.com/gpu': 4000 };
  return { id: JSON.stringify([nodeSelector, cpus]), placement, requests, mayClaimGpus: false, podTerms: [] };
}

export function pod(gang: string, rank: number, more: Partial<GangPod> = {}): GangPod {
  const name = `${gang}-${rank}`;
  return {
    metadata: { name, uid: name, resourceVersion: '1' },
    need: need(),
    state: 'gated',
    rack: undefined,
    rank,
    ...more,
  };
}

export function gang(key: string, size: number, more: Partial<Gang> = {}): Gang {
  const pods = Array.from({ length: size }, (_, rank) => pod(key, rank));
  const order = { priority: 0, createdAt: '' };
  return {
    key,
    domainUID: key,
    isRequired: true,
    sendsScouts: false,
    segment: undefined,
    size: fixedSize(size),
    pods,
    formerRacks: {},
    ...order,
    ...more,
  };
}
