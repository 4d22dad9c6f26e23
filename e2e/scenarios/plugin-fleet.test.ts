/** `racks`, `bundle`, `version`, completion and the flags of `list`, on objects that the test writes. No controller runs. */
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync, statSync, symlinkSync } from 'node:fs';
import { createServer } from 'node:https';
import path from 'node:path';
import { hintMetadata } from '@compute-domains/api/hint';
import * as names from '@compute-domains/api/names';
import { DAEMON_SETS, EVENTS, NODES, PODS } from '@compute-domains/kube/client/resource';
import { load } from 'js-yaml';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { NAMESPACES, SERVICE_ACCOUNTS } from '../harness/control-plane/api.ts';
import { ControlPlane } from '../harness/control-plane/control-plane.ts';
import { installCrds } from '../harness/control-plane/crds.ts';
import { Dra } from '../harness/control-plane/dra.ts';
import { DIST, tool } from '../harness/paths.ts';
import { capture, outputOf } from '../harness/processes/child.ts';
import { plugin, startPlugin } from '../operator/plugin.ts';

const { DOMAINS, DOMAIN_LABEL } = names;
const SECRET = 'hunter2-hunter2';
let plane: ControlPlane;
let uid = '';

/** It stands for the kubelets, whose logs the API server passes on. */
const kubelet = createServer(({ url }, response) => response.end(`log of ${url.split('?')[0]} with ${SECRET}\n`));

const create = (resource, namespace, body) => plane.api.create({ resource, namespace }, body);
const createDomain = (namespace, metadata) =>
  create(DOMAINS, namespace, { metadata, spec: { channel: { resourceClaimTemplate: { name: 'channel' } } } });
const container = (name, fields) => ({ name, image: `${name}:1.2`, ...fields });
const createPod = (namespace, metadata, spec) =>
  create(PODS, namespace, { metadata, spec: { automountServiceAccountToken: false, ...spec } });
const createOwner = (resource, name, labels, program) =>
  create(resource, 'driver', {
    metadata: { name, labels },
    spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: { containers: [program] } } },
  });

async function createNode(name, labels, annotations) {
  const { host } = plane.subnet;
  const status = {
    addresses: [{ type: 'InternalIP', address: host }],
    daemonEndpoints: { kubeletEndpoint: { Port: kubelet.address().port } },
  };
  await create(NODES, undefined, { metadata: { name, labels, annotations }, status });
  const dra = await Dra.discover(plane.api);
  await create(dra.slices, undefined, dra.slice(name, name, ['channel']));
}

beforeAll(async () => {
  plane = await ControlPlane.start();
  await installCrds(plane.api, 'ours');
  kubelet.setSecureContext({ cert: readFileSync(plane.caFile), key: readFileSync(plane.keyFile) });
  await once(kubelet.listen(0, plane.subnet.host), 'listening');
  for (const name of ['team', 'driver', 'replicas']) {
    await create(NAMESPACES, undefined, { metadata: { name } });
    await create(SERVICE_ACCOUNTS, name, { metadata: { name: 'default' } });
  }
  const annotations = { [names.OWNER_ANNOTATION]: 'Job/train' };
  ({ uid } = (await createDomain('team', { name: 'train', labels: { team: 'vision' }, annotations })).metadata);
  await createDomain('team', { name: 'serve' });

  const rack = (id, labels) => ({ [names.RACK_LABEL]: id, ...labels });
  const restarts = JSON.stringify([{ time: new Date().toISOString(), domain: 'team/old', cause: 'exit code 1' }]);
  await createNode('gpu-0', rack('one.1', { [DOMAIN_LABEL]: uid }));
  await createNode('gpu-1', rack('one.1'));
  const warm = hintMetadata({ domainUID: uid, domain: 'team/train', inUse: false, keepWarmMs: 60_000 });
  await createNode('gpu-2', rack('two.1', { ...warm.labels, pool: 'spare' }), warm.annotations);
  await createNode('gpu-3', rack('two.1', { pool: 'spare' }), { [names.RESTARTS_ANNOTATION]: restarts });

  const gpus = container('other', { resources: { limits: { 'nvidia.com/gpu': 1 } } });
  await createPod('team', { name: 'other' }, { nodeName: 'gpu-1', containers: [gpus] });
  const main = container('main', { args: [`--password=${SECRET}`], env: [{ name: 'HF_TOKEN', value: SECRET }] });
  const spec = {
    nodeName: 'gpu-0',
    containers: [main],
    resourceClaims: [{ name: 'c', resourceClaimTemplateName: 'channel' }],
  };
  const pod = { apiVersion: 'v1', kind: 'Pod', metadata: { name: 'train-0', namespace: 'team' }, spec };
  const secret = {
    apiVersion: 'v1',
    kind: 'Secret',
    metadata: { ...pod.metadata, labels: { [DOMAIN_LABEL]: uid } },
    stringData: { SECRET },
  };
  await plane.mustKubectl(['apply', '--validate=false', '-f', '-'], JSON.stringify(pod) + JSON.stringify(secret));
  const involvedObject = {
    kind: 'Pod',
    ...pod.metadata,
    uid: (await plane.api.get({ resource: PODS, ...pod.metadata })).metadata.uid,
  };
  await create(EVENTS, 'team', { metadata: { name: 'own' }, involvedObject, message: `login ${SECRET} refused` });
  await create(EVENTS, 'team', { metadata: { name: 'foreign' }, involvedObject: { ...involvedObject, uid: 'x' } });

  const program = (name) => container(name, { command: [`compute-domain-${name}`] });
  const daemon = container(names.DAEMON_CONTAINER);
  await createOwner(DAEMON_SETS, names.daemonSetName(uid), { [DOMAIN_LABEL]: uid }, daemon);
  const deployments = { apiVersion: 'apps/v1', kind: 'Deployment', plural: 'deployments' };
  await createOwner(deployments, 'controller', { app: 'controller' }, program('controller'));
  await createPod('driver', { name: 'controller' }, { nodeName: 'gpu-3', containers: [program('controller')] });
  await createPod(
    'driver',
    { name: 'daemon-0', labels: { [DOMAIN_LABEL]: uid } },
    { nodeName: 'gpu-0', containers: [daemon] },
  );
  const containerStatuses = [{ name: daemon.name, restartCount: 1, ready: false, image: '', imageID: '' }];
  await plane.api.merge(
    { resource: PODS, namespace: 'driver', name: 'daemon-0', subresource: 'status' },
    { status: { containerStatuses } },
  );
  for (const n of [0, 1, 2])
    await createPod(
      'driver',
      { name: `plugin-${n}` },
      { nodeName: `gpu-${n}`, containers: [program('kubelet-plugin')] },
    );

  await plane.mustKubectl([
    'create',
    'role',
    'tenant',
    '-n',
    'team',
    '--verb=get,list',
    '--resource=computedomains,pods',
  ]);
  await plane.mustKubectl(['create', 'rolebinding', 'tenant', '-n', 'team', '--role=tenant', '--user=tenant']);
});
afterAll(async () => {
  await plane?.stop();
  kubelet.close().closeAllConnections();
});

const run = (line) => plugin(plane, line.split(' '));

/** Runs a script in a new folder. In it, `plugin` stands for `kubectl computedomain`. */
async function inFolder(script, folder = mkdtempSync(path.join(plane.dir, 'folder-'))) {
  const args = ['-c', `cd "$0"; plugin() { "$KUBECTL" computedomain "$@"; }; ${script}`, folder];
  return { folder, ...(await capture({ command: 'bash', args, env: { ...plane.env, KUBECTL: tool('kubectl') } })) };
}

/** The files of an archive, by their paths inside its one folder. */
async function unpack(archive) {
  const folder = mkdtempSync(path.join(plane.dir, 'unpacked-'));
  await outputOf({ command: 'tar', args: ['-xzf', archive, '-C', folder, '--strip-components=1'], env: plane.env });
  const files = readdirSync(folder, { recursive: true }).filter((file) => statSync(path.join(folder, file)).isFile());
  return Object.fromEntries(files.map((file) => [file, readFileSync(path.join(folder, file), 'utf8')]));
}

test('racks tells held, busy, warm and crashed nodes apart, and names the job', async () => {
  const { largestJob, items } = load((await run('racks -o yaml')).stdout);
  expect(largestJob).toEqual({ nodes: 2, racks: ['two.1'] });
  expect(items.flatMap(({ nodes }) => nodes)).toMatchObject([
    { state: 'Held', domain: { name: 'train', owner: 'Job/train' } },
    { state: 'Busy', available: false },
    { state: 'Warm', available: true },
    { state: 'Free', recentRestarts: [{ cause: 'exit code 1' }] },
  ]);
  expect((await run('racks -l pool=spare')).stdout).toMatch(
    /^1 rack, 2 nodes.*^two\.1 +2\/2 +a! +A team\/train \(Job\/train\)$/ms,
  );
  expect(await run('racks --as=tenant')).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/access refused: .*nodes/),
  });
});

test("a bundle has the domain's objects, events and logs, and no secret", async () => {
  const { folder, code, stdout } = await inFolder('plugin bundle train -n team -o json');
  const { file, missing } = JSON.parse(stdout);
  expect({ code, missing }).toEqual({ code: 0, missing: [] });
  expect(statSync(path.join(folder, file)).mode & 0o777).toBe(0o600);
  const files = await unpack(path.join(folder, file));

  expect(Object.keys(files).filter((name) => files[name].includes('hunter2'))).toEqual([]);
  const lists = Object.keys(files).filter((name) => name.endsWith('.yaml'));
  expect(
    Object.fromEntries(
      lists.map((name) => [
        name,
        load(files[name])
          .items.map(({ metadata }) => metadata.name)
          .sort(),
      ]),
    ),
  ).toEqual({
    'cluster/nodes.yaml': ['gpu-0', 'gpu-2'],
    'cluster/resourceslices.yaml': ['gpu-0', 'gpu-2'],
    'namespaces/driver/daemonsets.yaml': [names.daemonSetName(uid)],
    'namespaces/driver/deployments.yaml': ['controller'],
    'namespaces/driver/pods.yaml': ['controller', 'daemon-0', 'plugin-0', 'plugin-2'],
    'namespaces/team/computedomains.yaml': ['train'],
    'namespaces/team/events.yaml': ['own'],
    'namespaces/team/pods.yaml': ['train-0'],
  });
  expect(
    Object.keys(files)
      .filter((name) => name.startsWith('logs/'))
      .sort(),
  ).toEqual([
    'logs/driver/controller/controller.log',
    'logs/driver/daemon-0/compute-domain-daemon.log',
    'logs/driver/daemon-0/compute-domain-daemon.previous.log',
    'logs/driver/plugin-0/kubelet-plugin.log',
    'logs/driver/plugin-2/kubelet-plugin.log',
  ]);
  expect(files['logs/driver/plugin-0/kubelet-plugin.log']).toBe(
    'log of /containerLogs/driver/plugin-0/kubelet-plugin with <redacted>\n',
  );
  expect(files['why.txt']).toContain('team/train');
});

test('status, racks and bundle take a node, and a job that has several domains', async () => {
  const labels = { 'leaderworkerset.sigs.k8s.io/name': 'serve' };
  for (const name of ['serve-0', 'serve-1']) {
    const spec = { channel: { resourceClaimTemplate: { name } } };
    await create(DOMAINS, 'replicas', { metadata: { name }, spec });
    const resourceClaims = [{ name: 'c', resourceClaimTemplateName: name }];
    await createPod(
      'replicas',
      { name, labels },
      { nodeName: 'gpu-3', containers: [container('main')], resourceClaims },
    );
  }
  const { kind, items } = load((await run('status lws/serve -n replicas -o yaml')).stdout);
  expect([kind, ...items.map(({ name }) => name)]).toEqual(['DomainReportList', 'serve-0', 'serve-1']);
  expect((await run('status node/gpu-0')).stdout).toMatch(/^team\/train of Job\/train is /);
  expect(load((await run('racks lws/serve -n replicas -o yaml')).stdout).items).toMatchObject([{ id: 'two.1' }]);

  const bundleOf = async (subject) =>
    unpack(path.join((await inFolder(`plugin bundle ${subject} --file out`)).folder, 'out'));
  const namesIn = (text) => load(text).items.map(({ metadata }) => metadata.name);
  const ofJob = await bundleOf('lws/serve -n replicas');
  expect(namesIn(ofJob['namespaces/replicas/computedomains.yaml'])).toEqual(['serve-0', 'serve-1']);
  const ofNode = await bundleOf('node/gpu-0');
  expect(namesIn(ofNode['cluster/nodes.yaml'])).toEqual(['gpu-0']);
  expect(ofNode['why.txt']).toMatch(/^node gpu-0 /);
  expect(ofNode).toHaveProperty(['logs/driver/plugin-0/kubelet-plugin.log']);
});

test('a bundle that has to leave something out says so, also in the archive', async () => {
  const { folder, code, stderr } = await inFolder('plugin bundle train -n team --as=tenant --file=- > out');
  expect(code).toBe(0);
  expect(stderr).toMatch(/It is partial.*driver's objects and logs.*--driver-namespace.*you may not read this/s);
  const files = await unpack(path.join(folder, 'out'));
  expect(files['namespaces/team/pods.yaml']).toContain('name: train-0');
  expect(JSON.parse(files['bundle.json']).missing).toContainEqual({
    what: 'events in team',
    reason: 'you may not read this',
  });

  const limited = JSON.parse((await inFolder('plugin bundle train -n team --log-nodes=1 -o json')).stdout);
  expect(limited).toMatchObject({ logs: 4, missing: [{ what: 'the logs of 1 node' }] });
});

test('a bundle replaces no file, and leaves none that is cut short', async () => {
  const { folder, code, stderr } = await inFolder('echo mine > taken; plugin bundle train -n team --file taken');
  expect({ code, stderr }).toEqual({ code: 2, stderr: expect.stringContaining('cannot write taken: it exists') });
  const full = await inFolder('ulimit -f 1; plugin bundle train -n team --file short', folder);
  expect(full).toMatchObject({ code: 2, stderr: 'error: cannot write short: file too large\n' });
  expect(readdirSync(folder).map((file) => readFileSync(path.join(folder, file), 'utf8'))).toEqual(['mine\n']);
});

test('list selects by label, and prints bare rows or names', async () => {
  expect((await run('list -n team -l team=vision --no-headers')).stdout).toMatch(/^train +\w+ .*\n$/);
  const ours = await run('list -A -o name');
  expect(ours).toEqual(await plane.kubectl(['get', 'computedomains', '-A', '-o', 'name']));
  expect(await run('list -l a=b=c')).toMatchObject({ code: 2, stderr: expect.stringMatching(/^error: .*\n$/) });
});

test('list -w adds a row for each change, and status -w a document', async () => {
  const list = startPlugin(plane, ['list', '-w', '-l', 'watched']);
  onTestFinished(() => list.kill());
  const rows = () =>
    list.lines.filter((line) => /^(NAME|late) /.test(line)).map((line) => line.split(/ +/).slice(0, 2).join(' '));
  await expect.poll(() => list.lines[0]).toBe('No ComputeDomains found in namespace default.');
  await createDomain('default', { name: 'ignored' });
  await createDomain('default', { name: 'late', labels: { watched: '' } });
  await expect.poll(rows).toEqual(['NAME STATUS', 'late NotReady']);

  const status = startPlugin(plane, ['status', 'late', '-w', '-o', 'yaml']);
  onTestFinished(() => status.kill());
  await expect.poll(() => status.lines).toContain('kind: DomainReport');
  const late = { resource: DOMAINS, namespace: 'default', name: 'late' };
  await plane.api.merge({ ...late, subresource: 'status' }, { status: { status: 'Ready' } });
  await expect.poll(() => status.lines).toContain('---');
  await plane.api.delete(late);
  await expect.poll(() => rows().at(-1)).toBe('late Deleted');
  expect(list.lines.join()).not.toContain('ignored');
  expect(await status.exited).toMatchObject({ code: 2 });
});

test('version names the controller and Kubernetes, and its own without a cluster', async () => {
  expect((await run('version')).stdout).toMatch(
    /^Plugin: +\d.*\nController: controller:1\.2 \(driver\/controller, 0 ready\)\nKubernetes: v1\./,
  );
  const stdout = expect.stringMatching(/^Plugin: \S+\n$/);
  expect(await run('version --client --kubeconfig=/dev/null')).toEqual({ code: 0, stdout, stderr: '' });
  expect(await run('version --kubeconfig=/dev/null')).toMatchObject({ code: 2, stdout });
});

test.each([
  ['status -n team ', ['serve', 'train', ':4']],
  ['why --namespace=team pod/t', ['pod/train-0', ':4']],
  ['why no/gpu-1', ['no/gpu-1', ':4']],
  ['list -n te', ['team', ':4']],
  ['racks t', ['two.1', ':4']],
  ['doctor --context ', ['local', ':4']],
])("kubectl's own completion of %j gives %j", async (line, expected) => {
  const bin = mkdtempSync(path.join(plane.dir, 'bin-'));
  symlinkSync(path.join(DIST, 'kubectl-computedomain'), path.join(bin, 'kubectl_complete-computedomain'));
  const env = { ...plane.env, PATH: bin + path.delimiter + plane.env.PATH };
  const stdout = await outputOf({
    command: tool('kubectl'),
    args: ['__complete', 'computedomain', ...line.split(' ')],
    env,
  });
  expect(stdout.trimEnd().split('\n')).toEqual(expected);
});
