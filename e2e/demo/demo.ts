import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { styleText } from 'node:util';
import { DOMAINS, GROUP_LABEL } from '@compute-domains/api/names';
import { UNHEALTHY_LABEL } from '@compute-domains/api/node-health';
import { JOBS } from '@compute-domains/kube/client/resource';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { domains } from '../harness/labelled-pods.ts';
import { storedNode, untilHealth } from '../harness/node-health.ts';
import { setGpuFaults } from '../harness/nodes/gpu-faults.ts';
import { ROOT, tool } from '../harness/paths.ts';
import { submitJob } from '../harness/racks.ts';
import { until } from '../harness/wait.ts';
import type { Workload } from '../harness/workload.ts';
import { startLocalCluster } from './local-cluster.ts';

function say(text: string): void {
  console.log(`\n${styleText(['bold', 'cyan'], `== ${text}`)}`);
}

process.chdir(ROOT);
say('Starting a Kubernetes control plane and the controller on loopback');
console.log(
  "The nodes and NVIDIA's kubelet plugin are simulated, and IMEX and nvidia-smi are stand-ins.\nThe scheduler, the daemon and the controller are the real executables.",
);
// A self-test would find the host's IMEX before the job does, and the demo is to show a stuck pod.
const { world, racks } = await startLocalCluster({ SELF_TEST_INTERVAL: '0' });

/** Runs the real kubectl and shows it as if typed. */
async function kubectl(line: string, expectedCode = 0): Promise<void> {
  console.log(styleText('bold', `$ kubectl ${line}`));
  // The kubectl plugin gets this terminal itself, so that it wraps and colours its output as it would for the user.
  const { TERM, LC_ALL, LC_CTYPE, LANG, NO_COLOR } = process.env;
  const env = { ...world.plane.env, TERM, LC_ALL, LC_CTYPE, LANG, NO_COLOR };
  const [code] = await once(spawn(tool('kubectl'), line.split(' '), { env, stdio: ['ignore', 1, 2] }), 'close');
  if (code !== expectedCode) throw new Error(`kubectl ${line} exited with ${code}`);
}

const MANIFEST = 'docs/examples/job.yaml';
const PODS_IN_THE_JOB = 8;

say(`The label ${GROUP_LABEL} is all that a Job needs to get a domain`);
console.log(styleText('bold', `$ cat ${MANIFEST}`));
for (const line of readFileSync(MANIFEST, 'utf8').trimEnd().split('\n')) {
  console.log(line.includes(GROUP_LABEL) ? styleText(['bold', 'green'], line) : line);
}

say("It is submitted. Unnoticed, one of its nodes still runs the host's own IMEX");
// Either rack may be chosen, so each has such a node.
const faulty = racks.flatMap((rack) => rack.at(-2) ?? []);
for (const node of faulty) node.setImexFaults({ exitAtStart: 'failed to allocate the IMEX session: NV_ERR_IN_USE' });
await kubectl(`apply -f ${MANIFEST}`);
const job = world.adoptWorkload({ labelSelector: 'batch.kubernetes.io/job-name=train', count: PODS_IN_THE_JOB });
await job.untilScheduled();
const domain = world.adopt((await world.api.list({ resource: DOMAINS, namespace: 'default' }))[0]);
const { nodes } = job;
const [broken, crashing] = [true, false].map((isFaulty) => nodes.find((node) => faulty.includes(node) === isFaulty));
if (!broken || !crashing) throw new Error('the job does not fill a rack');
await until(
  'the other pods',
  () => job.pods.filter(({ status }) => status?.phase === 'Running').length === nodes.length - 1,
);
await until('the cause to reach the domain', () => domain.condition()?.message.includes('NV_ERR_IN_USE'));
await until('the other nodes', () => domain.object?.status?.readyNodes === nodes.length - 1);
await kubectl('computedomain list');
await kubectl('get pods');

say('One pod is stuck, and Kubernetes does not say why');
await kubectl(`computedomain why pod/${broken.workloads[0]?.ref.name}`, 1);

say("The host's IMEX is stopped. The daemon brings its own up, and the pod starts");
for (const node of faulty) node.setImexFaults();
await job.untilRunning(120_000);
await domain.untilReady(nodes);
await world.settle();
await kubectl('computedomain why job/train');
await kubectl('computedomain racks');

say(`IMEX crashes on ${crashing.name}. It is back at once, but shared memory is lost`);
crashing.killImex();
await until('the record of the restart', () =>
  domain.object?.status?.restarts?.some(({ node }) => node === crashing.name),
);
await domain.untilReady(nodes);
await world.settle();
await kubectl('computedomain status job/train');

say('The Job ends and is deleted. Its domain goes with it, and the daemons stay for the next job');
await job.finish();
await kubectl('wait --for=condition=Complete job/train --timeout=60s');
await kubectl('delete job train');
await until('the domain to go', () => domain.object === undefined);
await world.untilIdle(racks.flat());
// This only waits for the domain's cliques to follow it.
await world.deleteDomains();
await kubectl('get computedomains,resourceclaimtemplates,pods');
await kubectl(`get daemonsets,computedomaincliques -n ${DRIVER_NAMESPACE}`);

say('Two Jobs of 6 pods come together, and each gets a rack');
const podsOf = (name: string, count: number): Workload =>
  world.adoptWorkload({ labelSelector: `job-name=${name}`, count });
await Promise.all(['red', 'blue'].map((name) => submitJob(world, name, 6)));
await Promise.all(['red', 'blue'].map((name) => podsOf(name, 6).untilRunning(120_000)));
await kubectl('computedomain racks');

say('A third needs 4 nodes in one rack. It takes none of the 4 that are free, and is told why it waits');
await submitJob(world, 'green', 4);
await until('the reason', async () => JSON.stringify(await domains(world)).includes('WaitingForRack'));
await kubectl('computedomain why job/green', 1);
await kubectl('delete job red blue green');
await world.deleteDomains();
await world.untilIdle(racks.flat());

const [sick] = racks.flat();
if (!sick) throw new Error('there are no nodes');
say(`A GPU of the idle node ${sick.name} loses its fabric. Its daemon notices before any job does`);
setGpuFaults(sick, { summary: 'Unhealthy' });
await until('the node to be marked', async () => UNHEALTHY_LABEL in (await storedNode(world, sick)).labels);
await kubectl('computedomain racks');
await kubectl(`computedomain why node/${sick.name}`, 1);

say('A labelled Job that needs all the other nodes keeps away from it');
const others = racks.flat().length - 1;
const resources = { limits: { 'nvidia.com/gpu': '4' } };
const spec = { restartPolicy: 'Never', containers: [{ name: 'worker', image: 'worker:local', resources }] };
const template = { metadata: { labels: { [GROUP_LABEL]: 'nvlink' } }, spec };
const body = { metadata: { name: 'sweep' }, spec: { completions: others, parallelism: others, template } };
await world.api.create({ resource: JOBS, namespace: 'default' }, body);
const sweep = world.adoptWorkload({ labelSelector: 'batch.kubernetes.io/job-name=sweep', count: others });
await sweep.untilRunning(120_000);
if (sweep.nodes.includes(sick)) throw new Error('the job has landed on the unhealthy node');
await kubectl('computedomain racks');
await kubectl('delete job sweep');
await world.deleteDomains();
await world.untilIdle(racks.flat());

say('The node is repaired, and its rack is tested before it is given back');
setGpuFaults(sick);
await kubectl(`computedomain check ${sick.name} --timeout=2m`);
await untilHealth(world, [sick], 'Healthy');

await world.close();
await world.plane.stop();
say('Done. Nothing is left running.');
process.exit(0);
