import { expect, test } from 'vitest';
import { isOwnTemplate } from '../src/children.ts';
import { DOMAIN_LABEL, ORIGIN_ANNOTATION, TARGET_LABEL } from '../src/names.ts';

const metadata = { namespace: 'team', name: 'training', uid: 'uid' };
const live = { metadata, spec: { channel: { resourceClaimTemplate: { name: 'channel' } } } };
const unsupported = { metadata };
const ORIGIN = 'uid/team/channel';

// The last column is the answer for a live domain, an unsupported one and one that is gone.
test.each([
  ['Workload', 'team/channel', ORIGIN, [true, true, true]],
  ['Workload', 'team/channel', undefined, [true, true, false]],
  ['Workload', 'team/renamed', ORIGIN, [false, false, false]],
  ['Workload', 'team/renamed', undefined, [false, true, false]],
  ['Workload', 'other/channel', ORIGIN, [false, false, false]],
  ['Workload', 'other/channel', undefined, [false, false, false]],
  ['Workload', 'driver/channel-x7k2p', ORIGIN, [false, false, false]],
  ['Daemon', 'driver/computedomain-daemon-uid', undefined, [true, true, true]],
  ['Daemon', 'driver/training-daemon-claim-template-x7k2p', undefined, [true, true, true]],
  ['Daemon', 'driver/backup', undefined, [false, false, false]],
  ['Daemon', 'other/computedomain-daemon-uid', undefined, [false, false, false]],
])('a %s template at %s with the origin %s', (target, place, origin, expected) => {
  const [namespace, name] = place.split('/');
  const labels = { [DOMAIN_LABEL]: 'uid', [TARGET_LABEL]: target };
  const template = { metadata: { namespace, name, labels, annotations: { [ORIGIN_ANNOTATION]: origin } } };
  expect([live, unsupported, undefined].map((domain) => isOwnTemplate(template, domain, ['driver']))).toEqual(expected);
});
