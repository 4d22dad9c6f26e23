/** The second stage of `wait --links`, which begins once the domains are Ready. */
import { parseDomain } from '@compute-domains/api/domain';
import { asksForLinks, REPORT_LINKS_ANNOTATION, whyNotLinked } from '@compute-domains/api/link-check';
import { DOMAINS } from '@compute-domains/api/names';
import { oneLine } from '@compute-domains/api/text';
import { hasCode } from '@compute-domains/kube/client/api-error';
import { systemClock as clock } from '@compute-domains/service/clock';
import { UsageError } from '@compute-domains/service/errors';
import type { DomainSummary } from '../documents.ts';
import type { ProgressDisplay } from '../render/progress.ts';
import type { Session } from '../session.ts';
import { follow } from './follow.ts';

/** Resolves to undefined once all links are connected, or at the deadline to one that is not. */
export async function waitForLinks(
  session: Session,
  domains: readonly DomainSummary[],
  deadline: number,
  display: ProgressDisplay,
): Promise<string | undefined> {
  if (domains.length === 0) return undefined;
  if (domains.some(({ reason }) => reason === 'HostManaged'))
    throw new UsageError('--links needs our daemons, and in this cluster the hosts run IMEX');
  const readyNodes = domains.reduce((sum, domain) => sum + domain.readyNodes, 0);
  const summary = { readyNodes, joinedNodes: readyNodes, expectedNodes: readyNodes, reason: 'WaitingForLinks' };
  const { missing } = await follow(session, {
    deadline,
    onFault: (fault) => display.show({ fault }),
    async pass(watching) {
      const isLast = clock.now() >= deadline;
      const answers = await Promise.all(domains.map((domain) => missingLink(isLast ? session : watching, domain)));
      const missing = answers.find((answer) => answer !== undefined);
      if (isLast || missing === undefined) return { missing };
      display.show({ summary, fault: undefined });
      return undefined;
    },
  });
  return missing && oneLine(missing);
}

async function missingLink({ client, reader }: Session, wanted: DomainSummary): Promise<string | undefined> {
  const { namespace, name, uid, readyNodes } = wanted;
  const target = { resource: DOMAINS, namespace, name };
  const raw = await reader.get(target);
  const domain = raw === undefined ? undefined : parseDomain(raw);
  if (domain?.metadata.uid !== uid) throw new UsageError(`ComputeDomain ${namespace}/${name} was deleted`);
  if (!asksForLinks(domain)) {
    const body = { metadata: { uid, annotations: { [REPORT_LINKS_ANNOTATION]: 'true' } } };
    await client.write({ verb: 'merge', target, body }).catch((error: unknown) => {
      if (!hasCode(error, 403)) throw error;
      const remedy = `the annotation ${REPORT_LINKS_ANNOTATION}: "true" on ComputeDomain ${namespace}/${name}`;
      throw new UsageError(`--links needs ${remedy}, and you may not patch it`);
    });
    return 'the daemons have not reported their links yet';
  }
  // The nodes that remain of a job that is failing may well be linked.
  if ((domain.status?.nodes?.length ?? 0) < readyNodes) return `nodes have left ${namespace}/${name}`;
  return whyNotLinked(domain);
}
