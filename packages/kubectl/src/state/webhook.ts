/** What can be learnt of the webhook that gives a labelled pod its channel. */
import { WEBHOOK_NAME } from '@compute-domains/api/names';

export interface WebhookConfiguration {
  readonly name: string;
  readonly service: { readonly namespace: string; readonly name: string } | undefined;
  readonly hasCaBundle: boolean;
  readonly usesCertManager: boolean;
}

/** What the API server answered to a dry run of a labelled pod. */
export interface Trial {
  readonly namespace: string;
  readonly gotChannel: boolean;
  readonly refusal: string | undefined;
}

export interface Webhook {
  /** Undefined when the user may not list them. */
  readonly configuration: WebhookConfiguration | 'missing' | undefined;
  /** None is made when there is no configuration. */
  readonly trial: Trial | undefined;
}

/** The API server's error, without its preamble, if a refusal says that it could not call our webhook. */
export function callFailureIn(refusal: string): string | undefined {
  return refusal.split(`failed calling webhook "${WEBHOOK_NAME}": `)[1]?.replace('failed to call webhook: ', '');
}

/** Our webhook's own words, if it is the one that refused. */
export function denialIn(refusal: string): string | undefined {
  return refusal.split(`admission webhook "${WEBHOOK_NAME}" denied the request: `)[1];
}
