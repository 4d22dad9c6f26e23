import { hasFinalizer } from '@compute-domains/api/children';
import { metaSchema } from '@compute-domains/api/meta';
import { DOMAIN_LABEL } from '@compute-domains/api/names';
import * as v from 'valibot';
import type { Step } from '../executor.ts';
import { mergeMetadata } from './steps.ts';

const namesakeSchema = v.looseObject({ metadata: metaSchema });
const manifestSchema = v.object({ metadata: v.object({ labels: v.record(v.string(), v.string()) }) });

/**
 * A child that has lost its labels drops out of its domain's view. It is found again when creating
 * its replacement fails, and gets the labels back. The domain's UID in its content proves whose it is.
 */
export function planRelabel({ subject, write }: Step, rawNamesake: unknown, domainUID: string): Step | undefined {
  const namesake = v.parse(namesakeSchema, rawNamesake);
  const isOurs =
    hasFinalizer(namesake) && JSON.stringify({ ...namesake, metadata: undefined }).includes(JSON.stringify(domainUID));
  if (!isOurs || namesake.metadata.labels?.[DOMAIN_LABEL] !== undefined) return undefined;
  const { labels } = v.parse(manifestSchema, write.body).metadata;
  return mergeMetadata('relabel', subject, namesake, { labels });
}
