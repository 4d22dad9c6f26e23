import { expect, test } from 'vitest';
import { parseChannelClaim } from '../src/claim.ts';
import { CHANNEL_DEVICE_CLASS, DAEMON_DEVICE_CLASS, DRIVER_NAME } from '../src/names.ts';

const exactly = (name: string, deviceClassName: string) => ({ name, exactly: { deviceClassName } });
const [GPU, CHANNEL, CUSTOM] = [
  exactly('gpu', 'gpu.nvidia.com'),
  exactly('channel', CHANNEL_DEVICE_CLASS),
  exactly('custom', 'custom.example.com'),
];
const EITHER = {
  name: 'either',
  firstAvailable: [
    { name: 'channel', deviceClassName: CHANNEL_DEVICE_CLASS },
    { name: 'gpu', deviceClassName: 'gpu.nvidia.com' },
  ],
};

test.each([
  ['a channel', true, [CHANNEL], ['channel']],
  ['a channel, in v1beta1', true, [{ name: 'channel', deviceClassName: CHANNEL_DEVICE_CLASS }], ['channel']],
  ['GPUs and a channel, with a config for all', true, [GPU, CHANNEL], undefined],
  ['GPUs and a channel, with a config for the GPUs', false, [GPU, CHANNEL], ['gpu']],
  ['GPUs, with a config for all', false, [GPU], undefined],
  ['GPUs, with a config for them', false, [GPU], ['gpu']],
  ["a daemon's device", false, [exactly('daemon', DAEMON_DEVICE_CLASS)], ['daemon']],
  ['nothing', false, [], undefined],
  ['a channel or else a GPU', true, [EITHER], ['either']],
  [
    'a channel or else a GPU, and got the GPU',
    false,
    [EITHER],
    ['either'],
    { request: 'either/gpu', driver: 'gpu.nvidia.com' },
  ],
  ['an unknown class that the config names', true, [CUSTOM], ['custom']],
  ['an unknown class that it does not name', false, [CUSTOM], undefined],
  ['an unknown class, and got a channel', true, [CUSTOM], undefined, { request: 'custom', driver: DRIVER_NAME }],
  ['an unknown class, and got a GPU', false, [CUSTOM], ['custom'], { request: 'custom', driver: 'gpu.nvidia.com' }],
])(
  "a claim with a channel's config that asks for %s is a channel claim: %s",
  (_, isChannel, requests, named, result = undefined) => {
    const parameters = { kind: 'ComputeDomainChannelConfig', domainID: 'domain' };
    const claim = parseChannelClaim({
      metadata: { name: 'claim', uid: 'uid', resourceVersion: '1' },
      spec: { devices: { requests, config: [{ requests: named, opaque: { driver: DRIVER_NAME, parameters } }] } },
      status: result && { allocation: { devices: { results: [result] } } },
    });
    expect(claim.domainUID).toBe(isChannel ? 'domain' : undefined);
  },
);
