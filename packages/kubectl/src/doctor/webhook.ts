/** Whether a pod with the label of automatic domains gets its channel, and if not, which part of the way is broken. */

import { GROUP_LABEL } from '@compute-domains/api/names';
import { type Controllers, keyOf } from '../state/controllers.ts';
import { callFailureIn, denialIn, type Webhook } from '../state/webhook.ts';
import type { Outcome } from './outcome.ts';

const NO_EFFECT = `the label ${GROUP_LABEL} has no effect`;
const REINSTALL = 'Upgrade the release with automaticDomains.enabled=true, which restores the configuration.';

export function checkWebhook({ configuration, trial }: Webhook, { deployments }: Controllers): Outcome {
  if (trial?.gotChannel) return ['Pass', `on; a labelled pod gets its channel (dry run in ${trial.namespace})`];
  const scaledUp = deployments.filter(({ replicas }) => replicas > 0);
  const serving = scaledUp.find(({ automaticDomains }) => automaticDomains);
  if (configuration === 'missing' || !trial) {
    if (!serving) return ['Pass', `off, so ${NO_EFFECT}`];
    return ['Fail', `on in ${keyOf(serving)}, but no webhook is registered, so ${NO_EFFECT}`, REINSTALL];
  }

  const named = configuration && `mutatingwebhookconfiguration/${configuration.name}`;
  const { namespace, refusal } = trial;
  if (refusal === undefined) {
    if (!configuration && !serving) return ['Pass', `off: in a dry run in ${namespace}, ${NO_EFFECT}`];
    const nextStep = `Something has changed the webhook's selectors or failurePolicy, or removed it. ${REINSTALL}`;
    const message = `a labelled pod is admitted without a channel (dry run in ${namespace})`;
    return ['Fail', message, nextStep, named ? ['describe', named] : undefined];
  }

  if (named && scaledUp.length > 0 && !serving) {
    const nextStep = 'Set automaticDomains.enabled=true in the chart, or delete the configuration that is left over.';
    return ['Fail', 'the webhook is registered, but off in the controller', nextStep, ['delete', named]];
  }
  const logs = serving && ['logs', '-n', serving.namespace, `deployment/${serving.name}`];
  const service = configuration?.service;
  const mendCertificate: [string, string[] | undefined] = configuration?.usesCertManager
    ? [
        'cert-manager issues the certificate and sets the caBundle. Check that it and its cainjector run.',
        service && ['describe', '-n', service.namespace, `certificates.cert-manager.io/${service.name}`],
      ]
    : ['The leading controller sets the caBundle within seconds. Read its log, and let no GitOps tool reset it.', logs];
  if (configuration?.hasCaBundle === false) {
    return ['Fail', `${configuration.name} has no caBundle, so labelled pods are refused`, ...mendCertificate];
  }
  const denial = denialIn(refusal);
  if (denial) return ['Fail', `the webhook refuses a sound pod: ${denial}`, "Read the controller's log.", logs];
  const failure = callFailureIn(refusal);
  if (failure) {
    const message = `labelled pods are refused, since the API server cannot call the webhook: ${failure}`;
    if (/x509|tls:/.test(failure)) return ['Fail', message, ...mendCertificate];
    const nextStep =
      "A replica of the controller must be ready, and the API server must reach its webhook's port (NetworkPolicy, the control plane's firewall).";
    return ['Fail', message, nextStep, service && ['describe', '-n', service.namespace, `service/${service.name}`]];
  }

  const known = configuration ? 'the webhook is registered and has a caBundle, but ' : '';
  if (refusal.includes('cannot create resource "pods"')) {
    return ['Unknown', `${known}you may not create pods in ${namespace}, which a dry run takes`];
  }
  const message = `${known}a dry run in ${namespace} was refused for another reason: ${refusal}`;
  return ['Unknown', message, 'Name another namespace with -n.'];
}
