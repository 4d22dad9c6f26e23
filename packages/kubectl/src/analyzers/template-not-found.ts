import { AUTOMATIC_CLAIM } from '@compute-domains/api/names';
import { firstFew } from '@compute-domains/api/text';
import { templateNameOf } from '../state/channels.ts';
import type { JobPod } from '../state/job-pod.ts';
import type { State } from '../state/state.ts';
import { type Analyzer, eachPod, type Finding, UNPREPARED } from './analyzer.ts';
import { claimRefusal } from './claim-not-created.ts';

export const templateNotFound: Analyzer<'TemplateNotFound'> = {
  order: 200,
  reasons: {
    TemplateNotFound: [
      'fault',
      'The pod names a claim template that does not exist. A likely typing error is pointed out.',
      'Correct resourceClaimTemplateName and create the pods again, or create the domain.',
    ],
  },
  // The domain that has the template may be in another namespace.
  needs: (state) => state.pods.some((pod) => pod.stage === 'unplaced' && missingTemplate(pod, state)) && 'allDomains',
  run: eachPod(UNPREPARED, missingTemplate),
};

export function missingTemplate(pod: JobPod, state: State): Finding<'TemplateNotFound'> | undefined {
  const { namespace, templates, domains = [] } = state.local;
  const use = pod.uses.find((each) => {
    const eventSaysSo = !templates && !each.claimName && claimRefusal(pod, each, state)?.isNotFound;
    // The controller has yet to make a domain's own template, or an automatic domain. The user has nothing to correct.
    const isComing =
      each.name === AUTOMATIC_CLAIM || (each.domain && templateNameOf(each.domain) === each.templateName);
    return (each.missing === 'template' || eventSaysSo) && !isComing;
  });
  if (!use) return undefined;
  const { templateName, domain } = use;
  const other = state.extras.domains?.find((each) => templateNameOf(each) === templateName)?.metadata;
  const known = domains.flatMap((each) => templateNameOf(each) ?? []);
  const parts = [
    `there is no ResourceClaimTemplate ${templateName} in namespace ${namespace}`,
    other && `domain ${other.namespace}/${other.name} has one, for the pods of its own namespace`,
    domain && `did you mean ${templateNameOf(domain)}, the template of domain ${domain.metadata.name}?`,
    !other && !domain && known.length > 0 && `the domains here have ${firstFew(known)}`,
  ];
  const command = ['get', '-n', namespace, 'resourceclaimtemplates'];
  return { reason: 'TemplateNotFound', message: parts.filter(Boolean).join('; '), command };
}
