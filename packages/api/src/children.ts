/** Which objects belong to a domain. Users may put a domain's label on objects of their own, so it is never enough. */
import type { DomainDaemonSet } from './daemon-set.ts';
import type { Meta } from './meta.ts';
import { DOMAIN_LABEL, FINALIZER, TARGET_LABEL } from './names.ts';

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

/** The UID of the domain that a claim template is a child of. */
export function domainOfTemplate(template: WithMeta): string | undefined {
  const hasTarget = template.metadata.labels?.[TARGET_LABEL] !== undefined;
  return hasTarget || hasFinalizer(template) ? labelledDomain(template) : undefined;
}

/** The UID of the domain that a DaemonSet is a child of. */
export function domainOfDaemonSet(daemonSet: DomainDaemonSet): string | undefined {
  return daemonSet.runsDaemon || hasFinalizer(daemonSet) ? labelledDomain(daemonSet) : undefined;
}

/** Whether a domain's daemons predate cliques, and so write `status.nodes` themselves. */
export function isPreClique(cliques: readonly unknown[], daemonSets: readonly DomainDaemonSet[]): boolean {
  return cliques.length === 0 && daemonSets.some(({ usesCliques }) => !usesCliques);
}
