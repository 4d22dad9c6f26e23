import * as v from 'valibot';

const textMap = v.custom<Readonly<Record<string, string>>>(
  (value) => typeof value === 'object' && value !== null && Object.values(value).every((x) => typeof x === 'string'),
  'expected a map of strings',
);

/** The metadata that the programs read. Parsing drops the rest, managedFields above all. */
export const metaSchema = v.object({
  name: v.string(),
  namespace: v.optional(v.string()),
  uid: v.string(),
  resourceVersion: v.string(),
  generation: v.optional(v.number()),
  creationTimestamp: v.optional(v.string()),
  deletionTimestamp: v.optional(v.string()),
  labels: v.optional(textMap),
  annotations: v.optional(textMap),
  finalizers: v.optional(v.array(v.string())),
});
export type Meta = v.InferOutput<typeof metaSchema>;

export function isTerminating({ metadata }: { readonly metadata: Meta }): boolean {
  return metadata.deletionTimestamp !== undefined;
}

export const readinessSchema = v.picklist(['Ready', 'NotReady']);
export type Readiness = v.InferOutput<typeof readinessSchema>;

/** The first fault that a schema found, as `path: what is wrong`. */
export function describeIssue(issues: readonly [v.BaseIssue<unknown>, ...v.BaseIssue<unknown>[]]): string {
  const [issue] = issues;
  const fault = issue.input === undefined ? 'missing' : issue.message;
  return `${v.getDotPath(issue) ?? 'object'}: ${fault}`;
}
