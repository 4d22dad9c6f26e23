import { templateNameOf } from '../state/channels.ts';
import { type Analyzer, eachPod, UNPREPARED } from './analyzer.ts';

export const claimNotFound: Analyzer<'ClaimNotFound'> = {
  order: 210,
  reasons: {
    ClaimNotFound: [
      'fault',
      "The pod's claim does not exist, or is being deleted.",
      'Create the claim, or correct resourceClaims and create the pods again.',
    ],
  },
  run: eachPod(UNPREPARED, ({ uses, nodeName, namespace }) => {
    // A claim that is being deleted stays for the pods that have it already.
    const use = uses.find(({ missing, claim }) => missing === 'claim' || (claim?.terminating && !nodeName));
    if (!use) return undefined;
    const hint = use.domain ? `; for the template ${templateNameOf(use.domain)}, write resourceClaimTemplateName` : '';
    let message = `there is no ResourceClaim ${use.claimName} in namespace ${namespace}${hint}`;
    if (use.claim) message = `its claim ${use.claimName} is being deleted`;
    else if (use.templateName) message = `its claim from ${use.templateName} has been deleted`;
    return { reason: 'ClaimNotFound', message };
  }),
};
