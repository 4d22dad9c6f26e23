/** The first step of a pod's life: each of its claims must exist, and name a domain of its namespace. */
import { AUTOMATIC_CLAIM } from '@compute-domains/api/names';
import { firstFew } from '@compute-domains/api/text';
import { isChannel, type ResolvedClaim, templateNameOf } from './channels.ts';
import { DOCTOR, type WorkloadFinding } from './findings.ts';
import { eventsOf, type Scene } from './scene.ts';
import type { Pod } from './surroundings.ts';

/** A claim that is missing, or can never be prepared. */
export function claimFault(pod: Pod, claims: readonly ResolvedClaim[], scene: Scene): WorkloadFinding | undefined {
  const channels = claims.filter(isChannel);
  const [fault] = claims.flatMap((claim) => absence(pod, claim, scene) ?? wrongDomain(pod, claim, scene) ?? []);
  if (fault || channels.length < 2) return fault;
  const message = `it claims ${channels.length} channels: ${firstFew(channels.map(({ name }) => name))}`;
  return new Set(channels.map((use) => use.claimName ?? use.name)).size > 1
    ? { reason: 'SeveralChannels', message }
    : undefined;
}

/** A claim that Kubernetes has yet to make from a template. */
export function unmadeClaim(pod: Pod, claims: readonly ResolvedClaim[], scene: Scene): WorkloadFinding | undefined {
  const unmade = claims.find(({ claimName }) => claimName === undefined);
  if (!unmade) return undefined;
  const refusal = lastRefusal(pod, unmade, scene);
  // The template has been created since that event, and the next attempt will find it.
  if (refusal === undefined || SAYS_NOT_FOUND.test(refusal)) {
    return {
      reason: 'ClaimNotCreated',
      message: `no claim has been made from the template ${unmade.templateName} yet`,
    };
  }
  return { reason: 'ClaimRefused', message: `the last attempt to make its claim failed: ${refusal}` };
}

const SAYS_NOT_FOUND = /resource claim template .* not found/;

function lastRefusal(pod: Pod, { name }: ResolvedClaim, scene: Scene): string | undefined {
  const { message } = eventsOf(scene, pod).findLast(({ reason }) => reason === 'FailedResourceClaimCreation') ?? {};
  const [, entry = name, refusal] = /^(?:PodResourceClaim (\S+): )?(.*)$/s.exec(message ?? '') ?? [];
  return (entry === name && refusal) || undefined;
}

function absence(pod: Pod, use: ResolvedClaim, scene: Scene): WorkloadFinding | undefined {
  const { namespace, templates } = scene.local;
  const { templateName, claimName, domain, missing } = use;
  const meant = domain && templateNameOf(domain);
  const eventSaysSo = !templates && !claimName && SAYS_NOT_FOUND.test(lastRefusal(pod, use, scene) ?? '');
  if (missing === 'template' || eventSaysSo) {
    // The domain's own causes say why the controller has not made it.
    if (meant === templateName) {
      return { reason: 'ClaimNotCreated', message: `it waits for the domain's template ${templateName}` };
    }
    if (use.name === AUTOMATIC_CLAIM) return withoutAutomaticDomain(pod, scene);
    const hint = templateHints(use, scene)
      .map((text) => `; ${text}`)
      .join('');
    return {
      reason: 'TemplateNotFound',
      message: `there is no ResourceClaimTemplate ${templateName} in namespace ${namespace}${hint}`,
      command: ['get', '-n', namespace, 'resourceclaimtemplates'],
    };
  }
  if (missing === 'claim') {
    if (templateName) return { reason: 'ClaimNotFound', message: `its claim from ${templateName} has been deleted` };
    const hint = meant ? `; for the template ${meant}, write resourceClaimTemplateName` : '';
    return {
      reason: 'ClaimNotFound',
      message: `there is no ResourceClaim ${claimName} in namespace ${namespace}${hint}`,
    };
  }
  // A claim that is being deleted stays for the pods that have it already.
  if (use.claim?.terminating && !pod.nodeName) {
    return { reason: 'ClaimNotFound', message: `its claim ${claimName} is being deleted` };
  }
  return undefined;
}

function templateHints({ templateName, domain }: ResolvedClaim, { local, cluster }: Scene): string[] {
  const elsewhere = cluster.domains?.find((other) => templateNameOf(other) === templateName)?.metadata;
  const hints = [
    ...(elsewhere
      ? [`domain ${elsewhere.namespace}/${elsewhere.name} has one, for the pods of its own namespace`]
      : []),
    ...(domain ? [`did you mean ${templateNameOf(domain)}, the template of domain ${domain.metadata.name}?`] : []),
  ];
  const known = local.domains?.flatMap((other) => templateNameOf(other) ?? []) ?? [];
  return hints.length === 0 && known.length > 0 ? [`the domains here have ${firstFew(known)}`] : hints;
}

/** The webhook chose the template's name, so there is nothing for the user to correct. */
function withoutAutomaticDomain(pod: Pod, scene: Scene): WorkloadFinding {
  const failure = eventsOf(scene, pod).findLast(({ reason }) => reason === 'AutomaticDomainFailed');
  if (failure) {
    const nextStep =
      'Lift the quota or policy that is named, or remove the domain that is in the way. It is tried again.';
    return { reason: 'ClaimRefused', message: `the controller's last attempt failed: ${failure.message}`, nextStep };
  }
  return { reason: 'ClaimNotCreated', message: 'the controller has not created its domain yet', command: DOCTOR };
}

/** For a pod that has started: its domain existed then. */
export function lostDomain(pod: Pod, claims: readonly ResolvedClaim[], scene: Scene): WorkloadFinding | undefined {
  const lost = claims.find((use) => use.claim && wrongDomain(pod, use, scene));
  if (!lost) return undefined;
  const deleted = `it has started, but its domain (UID ${lost.domainUID}) was deleted under it, which stops IMEX`;
  return {
    reason: 'DomainNotFound',
    message: lost.domain ? `${deleted}; domain ${lost.domain.metadata.name} is a new one` : deleted,
    nextStep: `${lost.domain || lost.name === AUTOMATIC_CLAIM ? 'Replace' : 'Create the domain again, then replace'} the pods: a claim cannot move to another domain.`,
    command: ['delete', '-n', pod.namespace, `pod/${pod.name}`],
  };
}

function wrongDomain(pod: Pod, use: ResolvedClaim, scene: Scene): WorkloadFinding | undefined {
  const { claim, domain } = use;
  const uid = (claim ? undefined : refusedUID(pod, scene)) ?? use.domainUID;
  if (!isChannel(use) || uid === undefined || uid === domain?.metadata.uid) return undefined;
  if (!domain && !scene.local.domains) return undefined;
  const named = scene.domains.get(uid)?.metadata;
  let fact = `which no domain in namespace ${pod.namespace} has`;
  if (named) fact = `of domain ${named.namespace}/${named.name}, and a claim must be in its domain's namespace`;
  else if (domain) fact = `but domain ${domain.metadata.name} now has the UID ${domain.metadata.uid}`;
  const source = use.claimName === undefined ? `its template ${use.templateName}` : 'its claim';
  return {
    reason: 'DomainNotFound',
    message: `${source} names the UID ${uid}, ${fact}`,
    command: ['delete', '-n', pod.namespace, `pod/${pod.name}`],
  };
}

/** A user who may not read the claim still finds its UID in the error of NVIDIA's plugin. */
function refusedUID(pod: Pod, scene: Scene): string | undefined {
  const event = eventsOf(scene, pod).findLast(({ reason }) => reason === 'FailedPrepareDynamicResources');
  return /ComputeDomain not found: ([\w-]+)/.exec(event?.message ?? '')?.[1];
}
