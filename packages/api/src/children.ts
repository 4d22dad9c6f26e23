/** Which objects belong to a domain. Users may put a domain's label on objects of their own, so it is never enough. */
import type { DomainDaemonSet } from './daemon-set.ts';
import type { ComputeDomain } from './domain.ts';
import { CLIQUES_GATE } from './gates.ts';
import type { Meta } from './meta.ts';
import { DOMAIN_LABEL, daemonSetName, FINALIZER, isDnsLabel, ORIGIN_ANNOTATION, TARGET_LABEL } from './names.ts';

interface WithMeta {
  readonly metadata: Meta;
}

export function hasFinalizer({ metadata }: WithMeta): boolean {
  return metadata.finalizers?.includes(FINALIZER) ?? false;
}

/** The UID in an object's domain label. */
export function labelledDomain({ metadata }: WithMeta): string | undefined {
  return metadata.labels?.[DOMAIN_LABEL];
}

/** The UID of the domain that a claim template was made for. It may still be a copy: see `isOwnTemplate`. */
export function domainOfTemplate(template: WithMeta): string | undefined {
  const hasTarget = template.metadata.labels?.[TARGET_LABEL] !== undefined;
  return hasTarget || hasFinalizer(template) ? labelledDomain(template) : undefined;
}

/** The value of a workload template's origin annotation. */
export function originOf(domainUID: string, { namespace, name }: Pick<Meta, 'namespace' | 'name'>): string {
  return `${domainUID}/${namespace}/${name}`;
}

/** The UID of the domain whose workload template this is, by its origin annotation. Undefined for a copy. */
export function originalOf({ metadata }: WithMeta): string | undefined {
  const origin = metadata.annotations?.[ORIGIN_ANNOTATION];
  const uid = origin?.split('/', 1)[0] ?? '';
  // Anyone can write the annotation, and the UID must be fit for a label.
  return isDnsLabel(uid) && origin === originOf(uid, metadata) ? uid : undefined;
}

/** Older releases of NVIDIA's controller had the API server name a daemon template, which ends it in five of these. */
const GENERATED_NAME = /[bcdfghjklmnpqrstvwxz24-9]{5}$/;

/**
 * A copy of a template has the same labels, finalizer and content, so only its place tells it from the original. `domain` is
 * the one that its label names, if that still exists.
 */
export function isOwnTemplate(
  template: WithMeta,
  domain: ComputeDomain | undefined,
  driverNamespaces: readonly string[],
): boolean {
  const uid = domainOfTemplate(template);
  const { namespace = '', name, labels, annotations } = template.metadata;
  if (uid === undefined) return false;
  const isInDomainNamespace = domain?.metadata.namespace === namespace;
  if (isInDomainNamespace && name === domain.spec?.channel.resourceClaimTemplate.name) return true;
  if (labels?.[TARGET_LABEL] !== 'Workload' && driverNamespaces.includes(namespace)) {
    return name === daemonSetName(uid) || GENERATED_NAME.test(name);
  }
  if (domain?.spec) return false;
  // No spec names the template: the domain is gone, or is one of a newer release that may have several templates.
  return annotations?.[ORIGIN_ANNOTATION] === undefined ? isInDomainNamespace : originalOf(template) === uid;
}

/** The UID of the domain that a DaemonSet is a child of. */
export function domainOfDaemonSet(daemonSet: DomainDaemonSet): string | undefined {
  return daemonSet.runsDaemon || hasFinalizer(daemonSet) ? labelledDomain(daemonSet) : undefined;
}

/** Why the controller leaves the nodes of a domain alone, if its daemons predate cliques and write `status.nodes` themselves. */
export function whyPreClique(daemonSets: readonly DomainDaemonSet[]): string | undefined {
  const old = daemonSets.find(({ usesCliques, hasPods }) => hasPods && !usesCliques);
  if (!old) return undefined;
  const whose = `DaemonSet ${old.metadata.name} runs NVIDIA's daemons without cliques (v25.8 or older, or ${CLIQUES_GATE}=false)`;
  return `${whose}, which this controller does not support; they run on, and the domain is taken over once its pods have ended`;
}
