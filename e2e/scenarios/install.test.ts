/** The manual's commands that need no kubelet, with the real Helm. Those that need one run in e2e/real-nodes. */
import { mkdirSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { hintMetadata } from '@compute-domains/api/hint';
import { AUTOMATIC_LABEL, DOMAINS, RESIDENT_DAEMON_SET } from '@compute-domains/api/names';
import { parseResidentDaemonSet } from '@compute-domains/api/resident';
import { NODES } from '@compute-domains/kube/client/resource';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { commandsUnder } from '../chart/manual.ts';
import { releasedChart } from '../chart/release.ts';
import { EVERYTHING, render } from '../chart/render.ts';
import { DAEMON_ACCOUNT, DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { ControlPlane } from '../harness/control-plane/control-plane.ts';
import { readCrds } from '../harness/control-plane/crds.ts';
import { ROOT, tool } from '../harness/paths.ts';
import { outputOf } from '../harness/processes/child.ts';

let plane: ControlPlane;
let driverChart: string;

function workload(kind, name, command, { container = 'main', serviceAccountName, replicas } = {}) {
  const pod = { serviceAccountName, containers: [{ name: container, image: 'none', command }] };
  const template = { metadata: { labels: { app: name } }, spec: pod };
  const spec = { replicas, selector: { matchLabels: { app: name } }, template };
  return JSON.stringify({ apiVersion: 'apps/v1', kind, metadata: { name }, spec });
}

/** As much of NVIDIA's chart as the manual and the install notes touch. */
function writeDriverChart(folder) {
  const controller = workload('Deployment', 'driver-controller', ['compute-domain-controller'], { replicas: 'N' });
  const files = {
    'Chart.yaml': JSON.stringify({ apiVersion: 'v2', name: 'driver', version: '0.0.0' }),
    'values.yaml': JSON.stringify({ controller: { replicas: 1 } }),
    'templates/controller.yaml': controller.replace('"N"', '{{ .Values.controller.replicas }}'),
    'templates/plugin.yaml': workload('DaemonSet', 'driver-plugin', ['compute-domain-kubelet-plugin']),
    ...Object.fromEntries(readCrds('stock').map((crd) => [`crds/${crd.metadata.name}.yaml`, JSON.stringify(crd)])),
  };
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    writeFileSync(path.join(folder, name), text);
  }
  return folder;
}

function shell(script) {
  const env = {
    ...plane.env,
    PATH: `${path.dirname(tool('helm'))}:${plane.env.PATH}`,
    NAMESPACE: DRIVER_NAMESPACE,
    RELEASE: 'compute-domains',
    MANIFESTS: path.join(plane.dir, 'manifests'),
    DRIVER_RELEASE: 'driver',
    DRIVER_CHART: driverChart,
    REPOSITORY: 'example.test/compute-domains',
    VERSION: '1.0',
  };
  return outputOf({ command: 'env', args: ['--chdir', ROOT, 'bash', '-euc', script], env });
}

const inDriver = (args, input) => plane.mustKubectl(['-n', DRIVER_NAMESPACE, ...args], input);
const replicas = () =>
  inDriver(['get', 'deployments', '-o', 'jsonpath={range .items[*]}{.metadata.name}={.spec.replicas} {end}']);
const hasOurCrds = async () => (await plane.mustKubectl(['get', 'crds', '-o', 'json'])).includes('cdomain');
const [, applyCrds, install] = /^(kubectl .*?\n)(helm .*)$/s.exec(commandsUnder('Install the chart')[0]);

beforeAll(async () => {
  plane = await ControlPlane.start();
  driverChart = writeDriverChart(path.join(plane.dir, 'driver'));
});
afterAll(() => plane?.stop());

test("a new cluster: the chart leaves NVIDIA's CRDs alone, and says what its own would add", async () => {
  await shell(commandsUnder('New cluster')[0]);
  const notes = await shell(install);

  expect(await replicas()).toBe('compute-domains-controller=2 driver-controller=0 ');
  expect(await hasOurCrds()).toBe(false);
  expect(notes).toContain("The cluster has NVIDIA's CRDs");
  expect(notes).not.toContain('WARNING');
});

test('the API server accepts the examples and the optional objects', async () => {
  const builtIn = render({ ...EVERYTHING, additionalNamespaces: [] }, { namespace: DRIVER_NAMESPACE }).filter(
    ({ apiVersion }) => !apiVersion.startsWith('monitoring.coreos.com'),
  );
  const dryRun = ['apply', '--server-side', '--force-conflicts', '--dry-run=server', '--validate=strict', '-f'];
  const applied = await inDriver([...dryRun, '-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items: builtIn }));
  expect(applied.match(/^(networkpolicy|service|configmap)\b/gm)).toHaveLength(5);
  expect(await inDriver([...dryRun, path.join(ROOT, 'docs/examples')])).toContain('deployment.apps/training');
});

test('a rollback swaps the controllers, retires the resident daemons and removes the hints', async () => {
  const [stopOurs, startTheirs] = commandsUnder("Roll back to NVIDIA's controller");
  const daemon = { container: 'compute-domain-daemon', serviceAccountName: DAEMON_ACCOUNT };
  await inDriver(['create', '-f', '-'], workload('DaemonSet', RESIDENT_DAEMON_SET, [], daemon));
  const hint = hintMetadata({ domainUID: 'uid', domain: 'default/warm', inUse: false, keepWarmMs: 60_000 });
  await plane.api.create({ resource: NODES }, { metadata: { name: 'warm', ...hint } });

  await shell(stopOurs + startTheirs);
  expect(await replicas()).toBe('compute-domains-controller=0 driver-controller=1 ');
  expect(parseResidentDaemonSet(await read(`daemonset/${RESIDENT_DAEMON_SET}`)).isRolledBack).toBe(true);
  expect(JSON.stringify(await read('node/warm'))).not.toContain('compute-domains/hint');
});

test("an uninstall leaves NVIDIA's release whole", async () => {
  await shell(commandsUnder('Uninstall')[0]);
  expect(await replicas()).toBe('driver-controller=1 ');
  const kinds = 'leases,serviceaccounts,roles,secrets,networkpolicies,mutatingwebhookconfigurations,priorityclasses';
  expect(await inDriver(['get', kinds, '-o', 'name'])).not.toContain('compute-domains');
  expect((await plane.mustKubectl(['get', 'crds', '-o', 'name'])).trim().split('\n')).toHaveLength(2);
});

test('the notes warn of a second controller, and of a namespace without the plugin', async () => {
  const dryRun = `${install.trim()} --dry-run=server`;
  expect(await shell(dryRun)).toContain('WARNING: Deployment driver-controller runs another');
  expect(await shell(`NAMESPACE=default; ${dryRun}`)).toContain("WARNING: NVIDIA's kubelet plugin was not found");
});

test('the notes do not warn of a controller that a Lease has parked', async () => {
  const [park, , resume] = commandsUnder('Beside the GPU Operator');
  const notes = () => shell(`${install.trim()} --dry-run=server`);
  const variables = [
    'ENABLED=true',
    'LEASE_LOCK_NAME=compute-domains-parked',
    `LEASE_LOCK_NAMESPACE=${DRIVER_NAMESPACE}`,
  ];
  await inDriver(['set', 'env', 'deployment/driver-controller', ...variables.map((end) => `LEADER_ELECTION_${end}`)]);

  await shell(park.slice(0, park.indexOf('kubectl patch gpucluster')));
  expect(await notes()).not.toContain('WARNING');
  await shell(resume);
  expect(await notes()).toContain('WARNING: Deployment driver-controller runs another');
});

test("a migration stops NVIDIA's controller and extends its CRDs", async () => {
  await shell(commandsUnder("Migrate from NVIDIA's controller")[0]);
  const notes = await shell(applyCrds + install);

  expect(await replicas()).toBe('compute-domains-controller=2 driver-controller=0 ');
  expect(await hasOurCrds()).toBe(true);
  expect(notes).not.toMatch(/WARNING|NVIDIA's CRDs/);
});

const upgrade = (flags) => shell(`helm upgrade "$RELEASE" charts/compute-domains -n "$NAMESPACE" ${flags}`);
const read = async (object) => JSON.parse(await inDriver(['get', object, '-o', 'json']));
const LEASE = 'lease/compute-domains-controller';
const SHARE_LEASE = '--set controller.leaderElection.existingLease=theirs';
const OWN_LEASE = '--set controller.leaderElection.existingLease=';

test('the Lease stays in the release while another is in use', async () => {
  const { uid } = (await read(LEASE)).metadata;
  await upgrade(`--reuse-values ${SHARE_LEASE}`);
  await upgrade(`--reuse-values ${OWN_LEASE}`);
  expect((await read(LEASE)).metadata.uid).toBe(uid);
});

test('an upgrade uses a Lease that the controller has created again, without the labels of Helm', async () => {
  const lease = { apiVersion: 'coordination.k8s.io/v1', kind: 'Lease', metadata: { name: path.basename(LEASE) } };
  await inDriver(['delete', LEASE]);
  await inDriver(['create', '-f', '-'], JSON.stringify(lease));
  expect(await upgrade('--reuse-values --dry-run=server')).not.toContain('kind: Lease');
  await inDriver(['delete', LEASE]);
});

const WEBHOOK = 'mutatingwebhookconfiguration/compute-domains-webhook';
const WEBHOOK_SECRET = 'secret/compute-domains-webhook';

/** What a running controller does once automatic domains are on. */
async function fillCertificate() {
  const value = btoa('a certificate');
  const setBundle = [{ op: 'add', path: '/webhooks/0/clientConfig/caBundle', value }];
  await inDriver(['patch', WEBHOOK_SECRET, '--type=merge', '-p', JSON.stringify({ data: { 'tls.crt': value } })]);
  await inDriver(['patch', WEBHOOK, '--type=json', '-p', JSON.stringify(setBundle)]);
  return value;
}

test('automatic domains keep their certificate through an upgrade, and leave nothing once off', async () => {
  const [turnOff, clear] = commandsUnder('Turning them off');
  const certificate = await fillCertificate();
  await upgrade('--reuse-values --set commonLabels.team=gpu');
  expect((await read(WEBHOOK_SECRET)).data).toEqual({ 'tls.crt': certificate });
  expect((await read(WEBHOOK)).webhooks[0].clientConfig.caBundle).toBe(certificate);

  for (const metadata of [{ name: 'written' }, { name: 'made', labels: { [AUTOMATIC_LABEL]: 'made' } }]) {
    const spec = { numNodes: 0, channel: { resourceClaimTemplate: { name: metadata.name } } };
    await plane.api.create({ resource: DOMAINS, namespace: 'default' }, { metadata, spec });
  }
  const domains = () => plane.mustKubectl(['get', 'computedomains', '-o', 'jsonpath={.items[*].metadata.name}']);
  await shell(turnOff);
  const kinds = 'mutatingwebhookconfigurations,validatingadmissionpolicies,clusterroles,roles,secrets,services';
  expect(await inDriver(['get', kinds, '-o', 'name'])).not.toContain('compute-domains-webhook');
  expect(await domains()).toBe('made written');
  await shell(clear);
  expect(await domains()).toBe('written');
});

test("a new name is refused while daemons run under the old one's account", async () => {
  const setPods = (currentNumberScheduled) =>
    inDriver([
      'patch',
      `daemonset/${RESIDENT_DAEMON_SET}`,
      '--subresource=status',
      '-p',
      JSON.stringify({ status: { currentNumberScheduled } }),
    ]);
  const rename = () => upgrade('--reuse-values --set fullnameOverride=imex --dry-run=server');

  await setPods(1);
  await expect(rename()).rejects.toThrow(`DaemonSet ${RESIDENT_DAEMON_SET} need the service account ${DAEMON_ACCOUNT}`);
  await setPods(0);
  expect(await rename()).toContain('imex-controller');
});

test('an upgrade from the last release keeps its values and takes the new defaults, or says what to do', async (context) => {
  const released = releasedChart(context);
  await shell('helm uninstall "$RELEASE" -n "$NAMESPACE"');
  await shell(`${install.trim().replace('charts/compute-domains', released)} --set imex.maxNodesPerClique=36`);
  await expect(upgrade('--reuse-values')).rejects.toThrow('Upgrade with --reset-then-reuse-values');

  const fields = '/spec/versions/0/schema/openAPIV3Schema/properties';
  for (const [plural, field, lacking] of [
    ['computedomains', 'status/properties/restarts', '.status.restarts'],
    ['computedomaincliques', 'daemons/items/properties/advice', '.daemons.advice'],
  ]) {
    const patch = JSON.stringify([{ op: 'remove', path: `${fields}/${field}` }]);
    await inDriver(['patch', `crd/${plural}.resource.nvidia.com`, '--type=json', '-p', patch]);
    await expect(upgrade('--reset-then-reuse-values')).rejects.toThrow(
      `lacks ${lacking}. First run: ${applyCrds.trim()}`,
    );
    await shell(applyCrds);
  }

  // No kubelet runs the pods that the manual's command would wait for.
  await shell(commandsUnder('Upgrade')[0].replace(' --wait', ''));
  const pod = (await read('deployment/compute-domains-controller')).spec.template.spec;
  expect((await read(`priorityclass/${pod.priorityClassName}`)).preemptionPolicy).toBe('Never');
  expect(Object.fromEntries(pod.containers[0].env.map(({ name, value }) => [name, value]))).toMatchObject({
    MAX_NODES_PER_IMEX_DOMAIN: '36',
    AUTOMATIC_DOMAINS: 'true',
  });
});

test('GitOps: a second apply changes nothing, even after the controller has written its Lease and certificate', async () => {
  await shell('helm uninstall "$RELEASE" "$DRIVER_RELEASE" -n "$NAMESPACE" --ignore-not-found');
  await inDriver(['delete', LEASE, '--ignore-not-found']);
  await plane.mustKubectl(['delete', 'crds', '--all']);
  const [renderBoth, apply, diff] = commandsUnder('GitOps');
  const versions = () =>
    shell('kubectl get -n "$NAMESPACE" -f "$MANIFESTS" -o jsonpath="{.items[*].metadata.resourceVersion}"');

  await shell(renderBoth + apply);
  expect(await replicas()).toBe('compute-domains-controller=2 driver-controller=0 ');
  expect(await hasOurCrds()).toBe(true);
  await inDriver(['patch', LEASE, '--type=merge', '-p', '{"spec":{"holderIdentity":"a-controller"}}']);
  await fillCertificate();
  await plane.mustKubectl(['wait', '--for=condition=Established', 'crds', '--all']);
  const before = await versions();

  await shell(renderBoth + apply);
  expect(await versions()).toBe(before);
  expect(await shell(diff)).toBe('');
  await inDriver(['scale', 'deployment/compute-domains-controller', '--replicas=3']);
  await expect(shell(diff)).rejects.toThrow();
});
