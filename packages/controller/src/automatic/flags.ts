import { parseBoolean } from '@compute-domains/api/gates';
import { isDnsLabel, isDnsSubdomain } from '@compute-domains/api/names';
import { type FlagTable, optional, positiveDuration, textThat } from '@compute-domains/service/flags';
import { parseListenAddress } from '@compute-domains/service/service-flags';

export const AUTOMATIC_FLAGS = {
  automaticDomains: {
    name: 'automatic-domains',
    description: 'Create a domain for the pods that have the label compute-domains/group.',
    default: 'false',
    kind: 'switch',
    parse: parseBoolean,
  },
  automaticLingerMs: {
    name: 'automatic-domains-linger',
    description: 'How long an automatic domain stays after its last pod.',
    default: '1m',
    parse: positiveDuration,
  },
  rackPlacement: {
    name: 'rack-placement',
    description:
      'With --automatic-domains, choose a rack for each whole gang that asks for one, behind a scheduling gate. When false, same-rack and segment have no effect, and pods that are still gated go on without a rack.',
    default: 'true',
    kind: 'switch',
    parse: parseBoolean,
  },
  webhookEndpoint: {
    name: 'webhook-endpoint',
    description:
      'With --automatic-domains, where to serve the webhook that adds the claim to those pods, such as :9443.',
    default: '',
    parse: optional(parseListenAddress),
  },
  webhookName: {
    name: 'webhook-name',
    description: "Name of the webhook's Service, MutatingWebhookConfiguration and Secret.",
    default: 'compute-domains-webhook',
    parse: textThat(isDnsLabel, 'a valid name for a Service'),
  },
  webhookSecret: {
    name: 'webhook-external-secret',
    description:
      'A TLS Secret that something else renews, such as cert-manager. Without it the controller makes its own certificates.',
    default: '',
    parse: optional(textThat(isDnsSubdomain, 'a valid object name')),
  },
  webhookCertLifetimeMs: {
    name: 'webhook-cert-lifetime',
    description: "How long the controller's own certificates are valid. They are rotated three times as often.",
    default: '8760h',
    parse: positiveDuration,
  },
} as const satisfies FlagTable;
