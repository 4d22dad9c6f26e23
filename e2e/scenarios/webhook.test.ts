import 'reflect-metadata';
import { KeyObject, X509Certificate } from 'node:crypto';
import { GROUP_LABEL } from '@compute-domains/api/names';
import { SECRETS } from '@compute-domains/controller/automatic/certificate-reconciler';
import type { V1Secret } from '@kubernetes/client-node';
import * as x509 from '@peculiar/x509';
import { expect, onTestFinished } from 'vitest';
import { dryRun, named, serve, template } from '../harness/labelled-pods.ts';
import { ControllerProcess, SHORT_LEASE } from '../harness/processes/controller-process.ts';
import { WallClock } from '../harness/processes/wall-clock.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { AUTOMATIC_VALUES, WEBHOOK_CONFIGURATION, WEBHOOK_SECRET, WebhookService } from '../harness/webhook-service.ts';
import type { World } from '../harness/world.ts';

const scenario = useCluster({ chartValues: AUTOMATIC_VALUES });

const HOUR = 3_600_000;
const DNS_NAME = `${WEBHOOK_SECRET.name}.${WEBHOOK_SECRET.namespace}.svc`;
const base64 = (text: string) => Buffer.from(text).toString('base64');
const secretData = async (world: World) => ((await world.api.get(WEBHOOK_SECRET)) as V1Secret).data;

async function pair({
  from = -HOUR,
  to = 8760 * HOUR,
  name = DNS_NAME,
  usage = x509.ExtendedKeyUsage.serverAuth,
} = {}) {
  const algorithm = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
  const keys = await crypto.subtle.generateKey(algorithm, true, ['sign', 'verify']);
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    name: `CN=${crypto.randomUUID()}`,
    notBefore: new Date(Date.now() + from),
    notAfter: new Date(Date.now() + to),
    keys,
    signingAlgorithm: algorithm,
    extensions: [
      new x509.SubjectAlternativeNameExtension([{ type: 'dns', value: name }]),
      new x509.ExtendedKeyUsageExtension([usage]),
    ],
  });
  const key = KeyObject.from(keys.privateKey).export({ type: 'pkcs8', format: 'pem' }).toString();
  return { cert: base64(certificate.toString('pem')), key: base64(key) };
}

const store = (world: World, { cert, key }: { cert: string; key: string }) =>
  world.api.merge(WEBHOOK_SECRET, {
    data: { 'previous.crt': cert, 'tls.crt': cert, 'tls.key': key, 'next.crt': cert, 'next.key': key },
  });
const setCaBundle = (world: World, value: string) =>
  world.api.client.write({
    verb: 'patch',
    target: WEBHOOK_CONFIGURATION,
    body: [{ op: 'add', path: '/webhooks/0/clientConfig/caBundle', value }],
  });

async function restoreSecret(world: World) {
  await world.api.delete(WEBHOOK_SECRET);
  await world.api.create(
    { resource: SECRETS, namespace: WEBHOOK_SECRET.namespace },
    { metadata: { name: WEBHOOK_SECRET.name } },
  );
}

scenario('the webhook recovers by itself from any content of its Secret and its caBundle', async (world) => {
  const { service, controller } = await serve(world);
  const spoilt = {
    'not valid yet': await pair({ from: 7 * HOUR }),
    expired: await pair({ from: -2 * HOUR, to: -HOUR }),
    garbage: { cert: base64('-----BEGIN CERTIFICATE-----\nAAAA'), key: base64('\0') },
    'with another key': { ...(await pair()), key: (await pair()).key },
    'for another name': await pair({ name: 'other.svc' }),
    'for a client': await pair({ usage: x509.ExtendedKeyUsage.clientAuth }),
    empty: { cert: '', key: '' },
  };
  for (const [state, bad] of Object.entries(spoilt)) {
    await store(world, bad);
    await until(
      `a certificate that is ${state} to be replaced`,
      async () => (await secretData(world))?.['tls.crt'] !== bad.cert,
    );
    await service.untilServing();
  }
  for (const caBundle of ['', base64('garbage'), (await pair()).cert]) {
    await setCaBundle(world, caBundle);
    await expect
      .poll(async () => JSON.stringify(await world.api.get(WEBHOOK_CONFIGURATION)))
      .toMatch(/"caBundle":"[^"]{1200,}"/);
    await service.untilServing();
  }
  await controller.untilReady();
  expect(world.errors()).toEqual([]);
});

scenario('a replica whose clock is 8 hours ahead issues a certificate that works', async (world) => {
  await restoreSecret(world);
  const clock = new WallClock(world.plane.dir);
  await clock.step(8 * HOUR);
  await serve(world, clock.env());
  expect(await dryRun(world, named('pod', template({})))).toMatchObject({ stderr: '' });
});

scenario(
  'every replica serves while the Secret is deleted or immutable, and goes back to it afterwards',
  async (world) => {
    onTestFinished(() => restoreSecret(world));
    await world.api.delete(WEBHOOK_SECRET);
    await setCaBundle(world, '');
    const { service, controller } = await serve(world, SHORT_LEASE);
    const first = service.backend;
    await world.startController({ env: { ...service.addReplica(), ...SHORT_LEASE } });
    const second = service.backend;
    const untilBothServe = async () => {
      for (const backend of [first, second]) {
        service.backend = backend;
        await service.untilServing();
      }
    };
    await untilBothServe();
    expect(controller.lines.filter((line) => line.includes('is missing or immutable'))).toHaveLength(1);

    await restoreSecret(world);
    await until('a certificate in the Secret', () => secretData(world));
    await untilBothServe();

    await world.api.merge(WEBHOOK_SECRET, { immutable: true, data: { 'tls.crt': base64('garbage') } });
    await setCaBundle(world, '');
    await untilBothServe();
    expect(world.errors()).toEqual([]);
  },
);

scenario('a replica is not ready while its certificate would be refused', async (world) => {
  await restoreSecret(world);
  const { service, controller } = await serve(world);
  const readiness = async (replica: ControllerProcess) => (await replica.fetch('/readyz')).text();
  const allow = controller.link.http.intercept(({ method }) => (method === 'PATCH' ? { answer: 503 } : undefined));
  await setCaBundle(world, (await pair()).cert);
  await expect.poll(() => readiness(controller)).toContain('is not in the caBundle');
  allow();
  await controller.untilReady();
  await controller.stop();

  const external = await world.startController({
    env: { ...service.addReplica(), WEBHOOK_EXTERNAL_SECRET: WEBHOOK_SECRET.name },
  });
  await store(world, await pair({ from: -2 * HOUR, to: -HOUR }));
  await expect.poll(() => readiness(external)).toContain('certificate expired on');
  await store(world, await pair());
  await external.untilReady();
});

scenario("refusals are counted and logged, and the certificate's expiry is exported", async (world) => {
  const { controller } = await serve(world);
  for (const name of ['one', 'two']) await dryRun(world, named(name, template({ [GROUP_LABEL]: 'Big_Job' })));
  const { validToDate } = new X509Certificate(Buffer.from((await secretData(world))?.['tls.crt'] ?? '', 'base64'));
  expect((await controller.metrics()).split('\n')).toEqual(
    expect.arrayContaining([
      'compute_domains_webhook_refusals_total{reason="BadValue"} 2',
      'compute_domains_webhook_refusals_total{reason="LookupFailed"} 0',
      `compute_domains_webhook_certificate_expiry_timestamp_seconds ${validToDate.getTime() / 1000}`,
    ]),
  );
  await expect
    .poll(() => controller.lines.filter((line) => line.includes('Big_Job')))
    .toEqual([expect.stringMatching(/refused a pod.*default/)]);
});

scenario('a busy port ends the controller with one line', async (world) => {
  const service = await WebhookService.start(world.plane);
  onTestFinished(() => service.close());
  const env = service.addReplica();
  await world.startController({ env });
  const second = await ControllerProcess.start(world.plane, { name: 'second', server: world.plane.server, env });
  await until('the second to end', () => second.exit);
  await expect
    .poll(() => second.lines.filter((line) => !line.includes(' INFO ')))
    .toEqual([
      `compute-domain-controller: --webhook-endpoint (WEBHOOK_ENDPOINT): listen EADDRINUSE: address already in use ${env.WEBHOOK_ENDPOINT}`,
    ]);
  expect(second.exit).toMatchObject({ code: 1 });
});
