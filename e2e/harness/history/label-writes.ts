import { DOMAIN_LABEL } from '@compute-domains/api/names';
import * as v from 'valibot';
import type { SeenRequest } from '../network/interceptor.ts';
import type { History } from './history.ts';

const LABEL_PATH = `/metadata/labels/${DOMAIN_LABEL.replace('/', '~1')}`;
const labelsSchema = v.object({ [DOMAIN_LABEL]: v.nullable(v.string()) });
const mergeSchema = v.object({ metadata: v.object({ labels: labelsSchema }) });
const stepsSchema = v.array(v.object({ op: v.string(), path: v.string(), value: v.optional(v.unknown()) }));

function valuesWritten(body: unknown): (string | null)[] {
  if (v.is(mergeSchema, body)) return [body.metadata.labels[DOMAIN_LABEL]];
  const steps = v.is(stepsSchema, body) ? body.filter(({ op }) => op !== 'test') : [];
  return steps.flatMap(({ op, path, value }) => {
    if (path === LABEL_PATH) return [op === 'remove' ? null : String(value)];
    return path === '/metadata/labels' && v.is(labelsSchema, value) ? [value[DOMAIN_LABEL]] : [];
  });
}

/** What the programs' requests did to the plugin's label on Nodes. */
export function labelWritesOf(requests: readonly SeenRequest[]): History['labelWrites'] {
  return requests.flatMap(({ at, path, nodePatch, code = 500 }) => {
    const [, node = ''] = /\/nodes\/([^/?]+)/.exec(path) ?? [];
    return nodePatch && code < 300 ? valuesWritten(JSON.parse(nodePatch)).map((value) => ({ at, node, value })) : [];
  });
}
