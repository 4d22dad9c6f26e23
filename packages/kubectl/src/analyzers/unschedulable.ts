import { countGpus, GPU_DRIVER, isGpuResource } from '@compute-domains/api/gpus';
import { countOf, firstFew } from '@compute-domains/api/text';
import type { Claim } from '../state/claim.ts';
import { type Detail, describeUsers } from '../state/holders.ts';
import { hasEnded, type Pod } from '../state/pod.ts';
import { describeChannels, type Refusal } from '../state/refusals.ts';
import type { State } from '../state/state.ts';
import { type Analyzer, eachRefusal, fleetIfRefused } from './analyzer.ts';

/** No other analyzer has found the cause, so this says what was observed. */
export const unschedulable: Analyzer<'Unschedulable'> = {
  order: 390,
  reasons: {
    Unschedulable: [
      'fault',
      'Something else is lacking, such as GPUs, whose holders are named. Or the pod is larger than any node, or its job than any rack.',
      'Free what the scheduler asks for, or loosen what the pod asks for.',
    ],
  },
  needs: fleetIfRefused,
  run: eachRefusal((refusal, state) => ({
    reason: 'Unschedulable',
    message: refusal.message,
    details: observe(refusal, state),
  })),
};

function observe(refusal: Refusal, state: State): Detail[] {
  const { pod, message, survey, blamesClaims, racks } = refusal;
  const tiedTo = pod.channel?.claim?.nodeName;
  if (tiedTo)
    return [
      {
        message: `its claim ${pod.channel?.claimName} is allocated there, so it can run nowhere else`,
        nodes: [tiedTo],
      },
    ];
  if (!pod.channel) return [];
  const { pods = [], deviceClasses } = state.extras;
  const isShort = [...message.matchAll(/Insufficient ([\w./-]*\w)/g)].some(([, name = '']) =>
    isGpuResource(name, deviceClasses),
  );
  const free = new Set<string | undefined>(survey?.free);
  const gpuPods = pods.filter(
    (each) => free.has(each.nodeName) && !hasEnded(each) && countGpus(each.requests, deviceClasses) > 0,
  );
  const gpuClaims = [...free]
    .flatMap((node) => state.claimsByNode.get(node) ?? [])
    .filter(({ devices }) => devices.some(({ driver }) => driver === GPU_DRIVER));
  const nodesOf = (holders: readonly (Pod | Claim)[]): string[] => [
    ...new Set(holders.flatMap((each) => each.nodeName ?? [])),
  ];
  const names = firstFew(gpuPods.map(({ namespace, name }) => `${namespace}/${name}`));
  const unfit = (survey?.usable ?? []).filter(({ node }) => free.has(node.name));
  const ofFree = [
    { message: 'the channel is free, so at that attempt something else was lacking', nodes: survey?.free ?? [] },
    { message: `GPUs are held by ${countOf(gpuPods.length, 'pod')}: ${names}`, nodes: isShort ? nodesOf(gpuPods) : [] },
    {
      message: `GPUs are claimed by ${describeUsers(gpuClaims, state)}`,
      nodes: blamesClaims ? nodesOf(gpuClaims) : [],
    },
    ...unfit.flatMap(({ node, problems }) =>
      problems.map((problem) => ({ message: problem.message, nodes: [node.name] })),
    ),
  ];
  const mayLackChannel = blamesClaims || (survey ? isShort || survey.free.length === 0 : racks.length > 0);
  return [
    ...(mayLackChannel ? describeChannels(refusal, state) : []),
    ...ofFree.filter(({ nodes }) => nodes.length > 0),
  ];
}
