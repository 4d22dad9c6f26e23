import { metaSchema } from '@compute-domains/api/meta';
import { DOMAIN_LABEL } from '@compute-domains/api/names';
import * as v from 'valibot';
import { hasFinalizer, type Step } from './steps.ts';

const namesakeSchema = v.object({ metadata: metaSchema, spec: v.unknown() });
const manifestSchema = v.object({ metadata: v.object({ labels: v.record(v.string(), v.string()) }) });

/**
 * Gives a child its labels back, given the create that found it in the way. No watch shows it without them, so it
 * would keep its finalizer for ever. The UID in its selector or parameters proves whose it is.
 */
export function planRelabel({ subject, write }: Step, rawNamesake: unknown, domainUID: string): Step | undefined {
  const namesake = v.parse(namesakeSchema, rawNamesake);
  const isOurs = hasFinalizer(namesake) && JSON.stringify(namesake.spec).includes(JSON.stringify(domainUID));
  if (!isOurs || namesake.metadata.labels?.[DOMAIN_LABEL] !== undefined) return undefined;
  const { labels } = v.parse(manifestSchema, write.body).metadata;
  const body = { metadata: { resourceVersion: namesake.metadata.resourceVersion, labels } };
  return { action: 'relabel', subject, write: { verb: 'merge', target: subject, body } };
}
