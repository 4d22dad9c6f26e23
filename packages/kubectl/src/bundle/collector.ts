import { metaSchema } from '@compute-domains/api/meta';
import { hasCode } from '@compute-domains/kube/client/api-error';
import type { Selection } from '@compute-domains/kube/client/client';
import type { HttpClient } from '@compute-domains/kube/client/http-client';
import { messageOf } from '@compute-domains/service/errors';
import * as v from 'valibot';
import { draResource } from '../load/access.ts';
import type { Collected, Gap } from './assemble.ts';

const objectSchema = v.looseObject({ metadata: v.looseObject(metaSchema.entries) });

/**
 * Reads whole objects for a bundle. A bundle is needed most when the cluster is unwell, so a read that fails for any
 * reason is noted as a gap and the rest goes on.
 */
export class Collector {
  readonly objects: Collected[] = [];
  readonly missing: Gap[] = [];
  readonly #client: HttpClient;

  constructor(client: HttpClient) {
    this.#client = client;
  }

  async attempt<T>(what: string, read: () => Promise<T>): Promise<T | undefined> {
    try {
      return await read();
    } catch (error) {
      this.missing.push({ what, reason: hasCode(error, 403) ? 'you may not read this' : messageOf(error) });
      return undefined;
    }
  }

  async keepDra(kind: string, namespace: string | undefined, pick: (raw: unknown) => boolean): Promise<void> {
    const resource = await this.attempt(`every ${kind}`, async () => {
      const served = await draResource(this.#client, kind);
      if (!served) throw new Error('the cluster does not serve resource.k8s.io');
      return served;
    });
    if (resource) await this.keep({ resource, namespace }, pick);
  }

  /** Keeps the objects of which `pick` makes something, and returns what it made. */
  async keep<T>(selection: Selection, pick: (raw: unknown) => T | undefined | false): Promise<T[]> {
    const { resource, namespace } = selection;
    const what = `${resource.plural}${namespace === undefined ? '' : ` in ${namespace}`}`;
    const list = await this.attempt(what, () =>
      this.#client.list(selection, (raw) => {
        const picked = pick(raw);
        if (!picked || !v.is(objectSchema, raw)) return undefined;
        const { namespace, name, uid } = raw.metadata;
        this.objects.push({ resource, namespace, name, uid, raw });
        return picked;
      }),
    );
    return list?.items ?? [];
  }
}
