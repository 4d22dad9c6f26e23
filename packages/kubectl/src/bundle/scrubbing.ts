/** Logs and messages may repeat the value of a secret variable. It is taken out of them, and no other text is touched. */
import { isFields, REDACTED } from './redaction.ts';

const SECRET_NAME = /token|secret|passw|credential|auth|key/i;
/** A shorter value, such as `true`, would also match harmless text. */
const SHORTEST_SECRET = 6;
/** A value this long does not stand inside another word by chance. */
const UNMISTAKABLE = 12;
/** The fields that say which object is meant. A bundle is useless without them. */
const IDENTIFIERS = ['name', 'namespace', 'uid', 'nodeName', 'image', 'reason', 'kind', 'driver', 'deviceClassName'];

/**
 * The values of the variables whose names say that they are secret. Such a name also fits `AUTH_MODE=kubernetes` and
 * `MAX_TOKENS=100000`, so a plain word, number or path counts only if the pod's own status repeats it.
 */
export function secretsIn(objects: readonly object[]): Set<string> {
  const secrets = new Set<string>();
  const identifiers = new Set<string>();
  for (const object of objects) {
    const values: string[] = [];
    const messages: string[] = [];
    visit(object, '', (key, field) => {
      if (key === 'env' && isFields(field) && SECRET_NAME.test(String(field.name)) && typeof field.value === 'string') {
        values.push(field.value);
      }
      if (typeof field !== 'string') return;
      if (key === 'message') messages.push(field);
      if (!IDENTIFIERS.includes(key)) return;
      // The name of a run is often the start of its pods' names.
      for (const { index } of field.matchAll(/-|$/g)) identifiers.add(field.slice(0, index));
    });
    const ownWords = new Set(messages.flatMap((message) => message.match(/\w+/g) ?? []));
    for (const value of values) {
      const isPlain = /^([a-z_-]{1,15}|([A-Z][a-z]{2,}){1,3}|[\d.]{1,15}|(\/[a-z._-]+)+\/?)$/.test(value);
      if (value.length >= SHORTEST_SECRET && (!isPlain || ownWords.has(value))) secrets.add(value);
    }
  }
  return new Set([...secrets].filter((secret) => !identifiers.has(secret)));
}

function visit(value: unknown, key: string, see: (key: string, field: unknown) => void): void {
  if (Array.isArray(value)) {
    for (const item of value) visit(item, key, see);
    return;
  }
  see(key, value);
  if (isFields(value)) for (const [name, field] of Object.entries(value)) visit(field, name, see);
}

/** Returns a function that takes the secrets, and the logins in URLs, out of a text. Its time does not grow with their number. */
export function scrubber(secrets: ReadonlySet<string>): (text: string) => string {
  const lengthsByStart = new Map<string, number[]>();
  for (const secret of [...secrets].sort((a, b) => b.length - a.length)) {
    const start = secret.slice(0, SHORTEST_SECRET);
    const lengths = lengthsByStart.get(start) ?? [];
    if (lengths.at(-1) !== secret.length) lengths.push(secret.length);
    lengthsByStart.set(start, lengths);
  }
  const lengthAt = (text: string, at: number): number | undefined =>
    lengthsByStart.get(text.slice(at, at + SHORTEST_SECRET))?.find((length) => {
      const standsAlone = !/[\w-]/.test(text.charAt(at - 1) + text.charAt(at + length));
      return (
        (standsAlone || length >= UNMISTAKABLE) &&
        at + length <= text.length &&
        secrets.has(text.slice(at, at + length))
      );
    });
  return (text) => {
    let [clean, from] = ['', 0];
    for (let at = 0; secrets.size > 0 && at < text.length; at++) {
      const length = lengthAt(text, at);
      if (length === undefined) continue;
      if (at >= from) clean += text.slice(from, at) + REDACTED;
      from = Math.max(from, at + length);
    }
    // An image's digest also follows an `@`, as in `docker-pullable://worker@sha256:…`.
    return (clean + text.slice(from)).replace(/:\/\/[^\s/@"']+@(?!sha\d+:)/g, `://${REDACTED}@`);
  };
}
