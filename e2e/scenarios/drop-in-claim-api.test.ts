import { DOMAINS, HOLDER_DOMAIN, RESIDENT_LABEL } from '@compute-domains/api/names';
import { refTo } from '@compute-domains/kube/client/resource';
import { expect, onTestFinished, test } from 'vitest';
import { DRIVER_NAMESPACE, startCluster } from '../harness/control-plane/cluster.ts';
import { claimVersions } from '../harness/control-plane/version.ts';
import { ControllerProcess } from '../harness/processes/controller-process.ts';
import { until } from '../harness/wait.ts';

const VERSIONS = claimVersions();
const serving = (...served) => [
  `--runtime-config=${VERSIONS.map((version) => `resource.k8s.io/${version}=${served.includes(version)}`).join(',')}`,
];
const templatesIn = (version) => ({
  apiVersion: `resource.k8s.io/${version}`,
  kind: 'ResourceClaimTemplate',
  plural: 'resourceclaimtemplates',
});

test('the controller uses the newest resource.k8s.io, and follows upgrades that retire one', async () => {
  const plane = await startCluster({ apiServerFlags: serving(), controllerManager: false });
  onTestFinished(() => plane.stop());
  const start = async () => {
    const controller = await ControllerProcess.start(plane, { name: 'controller', server: plane.server });
    onTestFinished(() => controller.kill());
    return controller;
  };
  const upgradeTo = async (...versions) => {
    await plane.killApiServer();
    await plane.startApiServer(serving(...versions));
  };
  const ref = (name) => ({ resource: DOMAINS, namespace: 'default', name });

  async function expectChildrenIn(version, deviceOf) {
    const spec = { channel: { resourceClaimTemplate: { name: version } } };
    const { metadata } = await plane.api.create(
      { resource: DOMAINS, namespace: 'default' },
      { metadata: { name: version }, spec },
    );
    await expect.poll(async () => (await plane.api.get(ref(version))).status?.status).toBe('Ready');
    const labelSelector = `resource.nvidia.com/computeDomain=${metadata.uid}`;
    const resource = templatesIn(version);
    const ofResidents = async () => (await plane.api.list({ resource, labelSelector: RESIDENT_LABEL }))[0];
    // The daemons' template is made once, so it must be deleted to be made in this version.
    await plane.api.delete(refTo(resource, await until("the daemons' template", ofResidents)));
    const templates = [...(await plane.api.list({ resource, labelSelector })), await until('a new one', ofResidents)];
    const holder = await plane.api.get({ resource: DOMAINS, namespace: DRIVER_NAMESPACE, name: HOLDER_DOMAIN });
    const config = (request, kind, more) => ({
      requests: [request],
      opaque: {
        driver: 'compute-domain.nvidia.com',
        parameters: { apiVersion: 'resource.nvidia.com/v1beta1', kind, domainID: metadata.uid, ...more },
      },
    });
    expect(templates.map(({ spec }) => spec.spec.devices.requests)).toMatchObject([
      [{ name: 'channel', ...deviceOf('compute-domain-default-channel.nvidia.com') }],
      [{ name: 'daemon', ...deviceOf('compute-domain-daemon.nvidia.com') }],
    ]);
    expect(templates.map(({ spec }) => spec.spec.devices.config)).toEqual([
      [config('channel', 'ComputeDomainChannelConfig', { allocationMode: 'Single' })],
      [config('daemon', 'ComputeDomainDaemonConfig', { domainID: holder.metadata.uid })],
    ]);
    for (const { metadata } of templates)
      expect(metadata.managedFields).toMatchObject([{ apiVersion: `resource.k8s.io/${version}` }]);
  }

  const refusing = await start();
  expect(await refusing.exited).toMatchObject({ code: 1 });
  expect(refusing.lines.at(-1)).toMatch(/^compute-domain-controller: .*turn Dynamic Resource Allocation on$/);

  await upgradeTo('v1beta1');
  const controller = await start();
  await expectChildrenIn('v1beta1', (deviceClassName) => ({ deviceClassName }));
  // Each upgrade retires the version in use. An older Kubernetes has fewer to go through.
  const upgrades = [['v1beta2'], ['v1', 'v1beta1']].filter(([newest]) => VERSIONS.includes(newest));
  for (const served of upgrades) {
    await upgradeTo(...served);
    await expectChildrenIn(served[0], (deviceClassName) => ({ exactly: { deviceClassName } }));
  }

  expect(await plane.api.list({ resource: templatesIn(VERSIONS[0]) })).toHaveLength(VERSIONS.length + 1);
  for (const version of VERSIONS) await plane.api.delete(ref(version));
  await expect.poll(() => plane.api.list({ resource: DOMAINS, namespace: 'default' })).toEqual([]);
  expect(await plane.api.list({ resource: templatesIn(VERSIONS[0]), namespace: 'default' })).toEqual([]);
  expect(controller.exit).toBeUndefined();
  expect(controller.lines.filter((line) => line.includes('no longer served'))).toHaveLength(upgrades.length);
});
