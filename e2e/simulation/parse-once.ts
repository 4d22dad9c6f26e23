/**
 * For a long search, `node --import` puts this module in valibot's place. Each version of an object is parsed by several
 * informers in several programs, which took a quarter of the time. Stored objects never change, so once is enough.
 */
import { registerHooks } from 'node:module';
import * as v from 'valibot';

export * from 'valibot';

const outputs = new WeakMap<v.GenericSchema, WeakMap<object, unknown>>();

export function parse(schema: v.GenericSchema, input: unknown): unknown {
  if (typeof input !== 'object' || input === null || !('metadata' in input)) return v.parse(schema, input);
  let known = outputs.get(schema);
  if (!known) {
    known = new WeakMap();
    outputs.set(schema, known);
  }
  if (!known.has(input)) known.set(input, v.parse(schema, input));
  // The programs tell one read from another by identity, so each gets an object of its own.
  return { ...(known.get(input) as object) };
}

registerHooks({
  resolve: (specifier, context, next) => next(specifier === 'valibot' ? import.meta.url : specifier, context),
});
