import * as v from 'valibot';

export type Annotations = Readonly<Record<string, string>> | undefined;

/** Anyone who may edit an object can put any text into an annotation, so malformed JSON counts as no annotation. */
export function readJsonAnnotation<T>(
  annotations: Annotations,
  name: string,
  schema: v.GenericSchema<unknown, T>,
): T | undefined {
  const text = annotations?.[name];
  if (text === undefined) return undefined;
  const result = v.safeParse(v.pipe(v.string(), v.parseJson(), schema), text);
  return result.success ? result.output : undefined;
}
