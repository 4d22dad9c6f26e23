/** The npm package, installed outside the checkout with nothing of it on PATH. */
import { execFile } from 'node:child_process';
import { cpSync, existsSync, mkdtempSync, readFileSync, readlinkSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { CONTROLLER_ACCOUNT, DAEMON_ACCOUNT, DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { writeKubeconfig } from '../harness/control-plane/kubeconfig.ts';
import { ROOT, STAND_IN, tool } from '../harness/paths.ts';
import { Child } from '../harness/processes/child.ts';
import { useCluster } from '../harness/scenario.ts';

const NODES = { 20: path.join(ROOT, '.tools/node20/bin'), 24: path.dirname(process.execPath) };
const folder = realpathSync(mkdtempSync(path.join(tmpdir(), 'package-')));
const sources = { 'npm pack': '', 'a git URL': `git+file://${folder}/repository` };
let packed: string[];

const run = async (command, args, options) => (await promisify(execFile)(command, args, options)).stdout;

/** Without the variables by which an enclosing `npm test` would point npm back at the checkout. */
function npm(args, node, cwd) {
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^npm_(?!config_(registry|cache|userconfig)$)/.test(name),
  );
  const env = { ...Object.fromEntries(inherited), PATH: `${node}:/usr/bin:/bin` };
  return run('npm', [...args, '--no-audit', '--no-fund', '--no-update-notifier', '--prefer-offline'], { cwd, env });
}

beforeAll(async () => {
  await run(path.join(ROOT, 'hack/conda-env.sh'), [path.dirname(NODES[20]), 'nodejs=20.20.2']);

  // make has built dist, and other tests are running it.
  const [tarball] = JSON.parse(
    await npm(['pack', '--json', '--ignore-scripts', '--pack-destination', folder], NODES[24], ROOT),
  );
  sources['npm pack'] = path.join(folder, tarball.filename);
  packed = tarball.files.map((file) => file.path);

  // A repository of the files as they are now, committed or not.
  const cwd = path.join(folder, 'repository');
  const files = await run('git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard'], { cwd: ROOT });
  for (const file of files.split('\0').filter((name) => name && existsSync(path.join(ROOT, name)))) {
    cpSync(path.join(ROOT, file), path.join(cwd, file));
  }
  const identity = ['-c', 'user.name=test', '-c', 'user.email=test@example.test', '-c', 'commit.gpgSign=false'];
  for (const args of [['init'], ['add', '.'], [...identity, 'commit', '--no-verify', '-m', 'Test']])
    await run('git', args, { cwd });
}, 600_000);
afterAll(() => rmSync(folder, { recursive: true, force: true }));

const scenario = useCluster();

test('it holds the three executables and the chart, and no source or stand-in', () => {
  const others = packed.filter((file) => !/^(charts\/compute-domains\/|README\.md$)/.test(file));
  expect(others.sort()).toEqual(['LICENSE', ...new Set(Object.values(manifest.bin)), 'package.json'].sort());
});

describe.each(Object.entries(NODES))('on Node %s', (major, node) => {
  // An install from git builds the package, which is slow, and the oldest Node is the harder case.
  for (const source of major === '20' ? Object.keys(sources) : ['npm pack']) {
    const prefix = mkdtempSync(path.join(folder, 'prefix-'));
    // An install may download and build for minutes, so it is outside the scenario's time limit.
    beforeAll(() => npm(['install', '--prefix', prefix, sources[source]], node, folder), 900_000);

    scenario(`installed from ${source}, it forms a domain`, async (world) => {
      const PATH = `${prefix}/node_modules/.bin:${node}:/usr/bin:/bin`;
      expect(await run('node', ['--version'], { env: { PATH } })).toMatch(`v${major}.`);
      for (const program of Object.values(manifest.bin).map((file) => path.basename(file))) {
        expect(await run(program, ['--version'], { env: { PATH } })).toContain(manifest.version);
      }
      expect(await run('kubectl_complete-computedomain', ['doc'], { env: { PATH } })).toMatch(/^doctor\b/);
      const chart = path.join(prefix, 'node_modules/compute-domains/charts/compute-domains');
      const values = ['--set', 'image.repository=cd,monitoring.dashboard.enabled=true', '--include-crds'];
      expect(await run(tool('helm'), ['template', chart, ...values])).toMatch(/CustomResourceDefinition.*Deployment/s);

      const { server, caFile, api } = world.plane;
      const token = await api.token(DRIVER_NAMESPACE, CONTROLLER_ACCOUNT);
      const env = {
        PATH,
        KUBECONFIG: writeKubeconfig(path.join(prefix, 'kubeconfig'), { server, caFile, token }),
        POD_NAME: 'packaged',
        NAMESPACE: DRIVER_NAMESPACE,
        IMAGE_NAME: 'cd',
        CD_DAEMON_SERVICE_ACCOUNT_NAME: DAEMON_ACCOUNT,
      };
      const controller = new Child({ command: 'compute-domain-controller', args: [], env });
      onTestFinished(() => controller.kill());
      const nodes = await world.addNodes(2);
      for (const simulated of nodes) simulated.env = { PATH: `${STAND_IN}:${PATH}` };
      const domain = await world.formDomain(nodes);

      for (const { pid } of [controller, nodes[0].pod.daemon]) {
        expect(readlinkSync(`/proc/${pid}/exe`)).toBe(realpathSync(path.join(node, 'node')));
        expect(readFileSync(`/proc/${pid}/cmdline`, 'utf8')).toContain(prefix);
      }
      const listed = await run(tool('kubectl'), ['computedomain', 'list'], { env: { ...world.plane.env, PATH } });
      expect(listed).toMatch(new RegExp(`${domain.ref.name}.*\\bReady`));
      await world.deleteDomains();
    });
  }
});
