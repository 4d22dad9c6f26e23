import { type Analyzer, eachPod } from './analyzer.ts';

export const claimNotAllocated: Analyzer<'ClaimNotAllocated'> = {
  order: 410,
  reasons: {
    ClaimNotAllocated: [
      'fault',
      'The pod has a node, but its claim was never allocated.',
      'Only the scheduler allocates claims. Use node affinity in place of spec.nodeName.',
    ],
  },
  run: eachPod(['placed'], ({ uses, uid }) => {
    const isUnreserved = uses.some(({ claim }) => claim?.pods.every((user) => user.uid !== uid));
    return (
      isUnreserved && { reason: 'ClaimNotAllocated', message: 'it has a node, but its claim was never reserved for it' }
    );
  }),
};
