import { AUTOMATIC_CLAIM } from '@compute-domains/api/names';
import { isLive } from '../state/pod.ts';
import { type Analyzer, eachPod, UNPREPARED } from './analyzer.ts';

export const domainNotFound: Analyzer<'DomainNotFound'> = {
  order: 220,
  reasons: {
    DomainNotFound: [
      'fault',
      "The pod's claim names a deleted domain, or one in another namespace. If the pod runs, IMEX has stopped under it.",
      "A claim cannot be changed. Delete the pod, and its claim if that is hand-made; new ones must name a domain of the pod's namespace.",
    ],
  },
  // The domain that it names may be in another namespace.
  needs: ({ pods, local }) =>
    pods.some(
      (pod) => isLive(pod) && local.domains !== undefined && pod.channel !== undefined && !pod.channel.domain,
    ) && 'holders',
  run: eachPod([...UNPREPARED, 'prepared'], (pod, state) => {
    const { channel, namespace, stage, setupError } = pod;
    // A user who may not read the claim still finds its UID in the kubelet plugin's error.
    const refusedUID = /ComputeDomain not found: ([\w-]+)/.exec(setupError?.message ?? '')?.[1];
    const uid = (channel?.claim ? undefined : refusedUID) ?? channel?.domainUID;
    if (!channel || uid === undefined || uid === channel.domain?.metadata.uid) return undefined;
    const { domain, claim, claimName, templateName } = channel;
    if ((!domain && !state.local.domains) || (stage === 'prepared' && !claim)) return undefined;
    const found = { reason: 'DomainNotFound', needsNewPod: true } as const;
    if (stage === 'prepared') {
      const deleted = `it has started, but its domain (UID ${uid}) was deleted under it, which stops IMEX`;
      const first = domain || channel.name === AUTOMATIC_CLAIM ? 'Replace' : 'Create the domain again, then replace';
      const message = domain ? `${deleted}; domain ${domain.metadata.name} is a new one` : deleted;
      return { ...found, message, nextStep: `${first} the pods: a claim cannot move to another domain.` };
    }
    const named = state.knownDomains.get(uid)?.metadata;
    let fact = `which no domain in namespace ${namespace} has`;
    if (named) fact = `of domain ${named.namespace}/${named.name}, and a claim must be in its domain's namespace`;
    else if (domain) fact = `but domain ${domain.metadata.name} now has the UID ${domain.metadata.uid}`;
    return {
      ...found,
      message: `its ${claimName ? 'claim' : `template ${templateName}`} names the UID ${uid}, ${fact}`,
    };
  }),
};
