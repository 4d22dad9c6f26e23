/** Which domain a pod uses, or was meant to use. */

import type { ComputeDomain } from '@compute-domains/api/domain';
import { AUTOMATIC_CLAIM, DOMAINS } from '@compute-domains/api/names';
import { distance } from 'fastest-levenshtein';
import type { Claim } from './claim.ts';
import type { ClaimUse } from './pod.ts';
import type { NamespaceObjects } from './state.ts';

/** An entry of `spec.resourceClaims`, followed as far as the user may read. */
export interface ResolvedClaim extends ClaimUse {
  readonly claim: Claim | undefined;
  /** What the entry names is known not to exist. */
  readonly missing: 'template' | 'claim' | undefined;
  /** The UID that the claim, or else its template, asks a channel of. That domain need not exist. */
  readonly domainUID: string | undefined;
  /** The domain with that UID. Failing that, the one that took its place, or the one that a wrong name resembles. */
  readonly domain: ComputeDomain | undefined;
}

export type ClaimResolver = (user: { readonly claims: readonly ClaimUse[] }) => ResolvedClaim[];

export function templateNameOf({ spec }: ComputeDomain): string | undefined {
  return spec?.channel.resourceClaimTemplate.name;
}

export function isChannel({ domainUID, domain }: ResolvedClaim): boolean {
  return domainUID !== undefined || domain !== undefined;
}

export function claimResolver({ domains = [], claims, templates, events }: NamespaceObjects): ClaimResolver {
  const claimByName = new Map(claims?.map((claim) => [claim.metadata.name, claim]));
  const templateByName = new Map(templates?.map((template) => [template.metadata.name, template]));
  const domainByUID = new Map(domains.map((domain) => [domain.metadata.uid, domain]));
  const domainByTemplate = new Map(domains.map((domain) => [templateNameOf(domain), domain]));
  // The events of a deleted domain outlast it for a while, and are the only record of its name.
  const successorOf = (uid: string): ComputeDomain | undefined => {
    const former = events?.get(uid)?.[0]?.object;
    return domains.find(({ metadata }) => former?.kind === DOMAINS.kind && metadata.name === former.name);
  };
  const resolve = (use: ClaimUse): ResolvedClaim => {
    const { templateName, claimName } = use;
    const claim = claimName === undefined ? undefined : claimByName.get(claimName);
    const template = templateName === undefined ? undefined : templateByName.get(templateName);
    let missing: ResolvedClaim['missing'];
    if (claimName !== undefined) missing = claims && !claim ? 'claim' : undefined;
    else if (templates && !template) missing = 'template';

    // A claim keeps what its template said when it was made. If it cannot be read, the template is the best guess.
    const source = claim ?? template;
    const domainUID = source?.domainUID;
    const given = templateName ?? claimName ?? '';
    let domain: ComputeDomain | undefined;
    if (domainUID) domain = domainByUID.get(domainUID) ?? domainByTemplate.get(given) ?? successorOf(domainUID);
    else if (!source) {
      const isUnfound = templateName === undefined ? missing === 'claim' : claimName === undefined;
      const mayBeTypo = isUnfound && use.name !== AUTOMATIC_CLAIM;
      domain = domainByTemplate.get(given) ?? (mayBeTypo ? likelyMeant(given, domains) : undefined);
    }
    return { ...use, claim, missing, domainUID, domain };
  };
  return (user) => user.claims.map(resolve);
}

/** Two letters that have changed places count as two edits. */
const MOST_TYPING_ERRORS = 2;

function likelyMeant(given: string, domains: readonly ComputeDomain[]): ComputeDomain | undefined {
  const stem = (name: string): string => name.replace(/\d+|(?<=^|-)[a-z](?=-|$)/g, '#');
  const errorsIn = (domain: ComputeDomain): number => {
    const wanted = templateNameOf(domain) ?? '';
    if (given === domain.metadata.name) return 0;
    // `run-2-channel` beside `run-1-channel`, or `b-channel` beside `a-channel`, is another job and no typing error.
    return stem(given) === stem(wanted) || given.length <= 2 * MOST_TYPING_ERRORS ? Infinity : distance(given, wanted);
  };
  return domains
    .filter((domain) => errorsIn(domain) <= MOST_TYPING_ERRORS)
    .sort((a, b) => errorsIn(a) - errorsIn(b))[0];
}
