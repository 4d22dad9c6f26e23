import { METRIC_PREFIX } from '@compute-domains/service/metrics';
import { Counter, Gauge, type Registry } from 'prom-client';
import { REFUSAL_CODES, type RefusalReason } from './admission.ts';

export interface WebhookMetrics {
  readonly countRefusal: (reason: RefusalReason) => void;
  readonly setCertificateExpiry: (unixSeconds: number) => void;
}

export function webhookMetrics(registry: Registry): WebhookMetrics {
  const refusals = new Counter({
    name: `${METRIC_PREFIX}webhook_refusals_total`,
    help: 'Labelled pods that the webhook has refused.',
    labelNames: ['reason'],
    registers: [registry],
  });
  // Every reason has a series from 0, or `increase()` would miss its first refusal.
  for (const reason of Object.keys(REFUSAL_CODES)) refusals.inc({ reason }, 0);
  const expiry = new Gauge({
    name: `${METRIC_PREFIX}webhook_certificate_expiry_timestamp_seconds`,
    help: 'When the certificate that this replica serves expires.',
    registers: [registry],
  });
  // A gauge starts at 0, which an alert would read as expired on a controller that serves no webhook.
  expiry.remove();
  return {
    countRefusal: (reason) => refusals.inc({ reason }),
    setCertificateExpiry: (unixSeconds) => expiry.set(unixSeconds),
  };
}
