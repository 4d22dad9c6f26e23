import { isDnsSubdomain } from '@compute-domains/api/names';
import { UsageError } from '@compute-domains/service/errors';

/** What `why` is asked about. */
export interface Subject {
  /** `domain`, `uid`, `pod`, `node`, or the kind of a workload in lower case, such as `job` or `jobset`. */
  readonly kind: string;
  readonly name: string;
}

/** kubectl's short names. Every kind may also be written in the plural, and with its API group. */
const SHORT_NAMES: ReadonlyMap<string, string> = new Map([
  ['computedomain', 'domain'],
  ['cdomain', 'domain'],
  ['po', 'pod'],
  ['no', 'node'],
  ['deploy', 'deployment'],
  ['rs', 'replicaset'],
  ['sts', 'statefulset'],
  ['ds', 'daemonset'],
  ['cj', 'cronjob'],
  ['lws', 'leaderworkerset'],
]);

/** Takes a domain's name or UID, or `KIND/NAME` in any form that kubectl takes or prints. */
export function parseSubject(text: string): Subject {
  const [, resource, name = ''] = /^(?:([a-z][a-z0-9]*)(?:\.[^/]+)?\/)?(.*)$/is.exec(text) ?? [];
  if (!isDnsSubdomain(name)) {
    throw new UsageError(`${JSON.stringify(text)} is not a valid name, UID or KIND/NAME, such as pod/train-0`);
  }
  if (resource === undefined)
    return { kind: /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/.test(name) ? 'uid' : 'domain', name };
  const given = resource.toLowerCase();
  const singular = given.replace(/s$/, '');
  return { kind: SHORT_NAMES.get(given) ?? SHORT_NAMES.get(singular) ?? singular, name };
}
