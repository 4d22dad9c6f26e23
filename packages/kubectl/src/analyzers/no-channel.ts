import { AUTOMATIC_CLAIM, GROUP_LABEL } from '@compute-domains/api/names';
import { distance } from 'fastest-levenshtein';
import { type Analyzer, DOCTOR, eachPod } from './analyzer.ts';

/** Such a pod starts, and its job then fails for want of an IMEX channel. */
export const noChannel: Analyzer<'ChannelNotInjected' | 'ChannelUnused'> = {
  order: 510,
  reasons: {
    ChannelNotInjected: [
      'fatal',
      `The pod has the label ${GROUP_LABEL} and no channel; or the label is misplaced or mistyped.`,
      'Turn automaticDomains on in the chart, then create the pods again.',
    ],
    ChannelUnused: [
      'fatal',
      "No container lists the pod's channel claim.",
      'List the claim under resources.claims of each container that uses the GPUs.',
    ],
  },
  run: eachPod(['prepared'], (pod, { local, family, domains }) => {
    const channel = pod.channel ?? pod.uses.find(({ name }) => name === AUTOMATIC_CLAIM);
    if (channel) {
      const message = `no container lists its claim ${channel.name}, so none has the channel`;
      return !channel.inContainer && { reason: 'ChannelUnused', message, final: true };
    }
    if (pod.uses.length > 0 && !local.claims) return undefined;
    const found = { reason: 'ChannelNotInjected', final: true } as const;
    if (GROUP_LABEL in pod.labels) {
      return {
        ...found,
        message: `it has the label ${GROUP_LABEL} but no channel, so the webhook did not see it`,
        command: DOCTOR,
      };
    }
    const typo = Object.keys(pod.labels).find((key) => distance(key, GROUP_LABEL) <= 2);
    if (typo) {
      const nextStep = 'Correct the label in the pod template, and create the pods again.';
      return { ...found, message: `it has no channel, since its label ${typo} is not ${GROUP_LABEL}`, nextStep };
    }
    // Tools copy a template's labels onto its owner, so that is no mistake if some of the job's pods have a domain.
    const above = family.above(pod).flatMap(({ uid }) => family.owner(uid) ?? []);
    const isMisplaced = [pod, ...above].some(({ labels, annotations }) => GROUP_LABEL in { ...labels, ...annotations });
    if (!isMisplaced || family.below(above).pods.some(({ labels }) => GROUP_LABEL in labels)) return undefined;
    const message = `${GROUP_LABEL} is an annotation, or is on the pod's owner, where it has no effect`;
    const nextStep = 'Put it among the labels of the pod template, and create the pods again.';
    return domains.length === 0 && { ...found, message, nextStep };
  }),
};
