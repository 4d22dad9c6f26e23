import type { Client } from '@compute-domains/kube/client/client';
import { UsageError } from '@compute-domains/service/errors';
import { CLAIM_API_VERSIONS, type ClaimApiVersion } from './children/template-manifests.ts';

export async function newestClaimApi(client: Client, signal: AbortSignal): Promise<ClaimApiVersion | undefined> {
  for (const apiVersion of CLAIM_API_VERSIONS) if (await client.serves(apiVersion, { signal })) return apiVersion;
  return undefined;
}

export const NO_CLAIM_API = new UsageError(
  `the API server offers none of ${CLAIM_API_VERSIONS.join(', ')}: turn Dynamic Resource Allocation on`,
);
