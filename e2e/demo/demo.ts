import { styleText } from 'node:util';
import { DOMAIN_LABEL, DOMAINS } from '@compute-domains/api/names';
import { ROOT, tool } from '../harness/paths.ts';
import { capture } from '../harness/processes/child.ts';
import { until } from '../harness/wait.ts';
import { startLocalCluster } from './local-cluster.ts';

function say(text: string): void {
  console.log(`\n${styleText(['bold', 'cyan'], `== ${text}`)}`);
}

process.chdir(ROOT);
say('Starting a Kubernetes control plane and the controller on loopback');
console.log(
  "The nodes and NVIDIA's kubelet plugin are simulated, and IMEX is a stand-in.\nThe scheduler, the daemon and the controller are the real executables.",
);
const { world, nodes } = await startLocalCluster();

/** Runs the real kubectl and shows it as if typed. */
async function kubectl(line: string, expectedCode = 0): Promise<void> {
  console.log(styleText('bold', `$ kubectl ${line}`));
  const { LC_ALL, LC_CTYPE, LANG, NO_COLOR } = process.env;
  // The plugin writes to a pipe here, so it is told what this terminal can show.
  const env = { ...world.plane.env, LC_ALL, LC_CTYPE, LANG, NO_COLOR, FORCE_COLOR: process.stdout.isTTY ? '1' : '0' };
  const { code, stdout, stderr } = await capture({ command: tool('kubectl'), args: line.split(' '), env });
  process.stdout.write(stdout + stderr);
  if (code !== expectedCode) throw new Error(`kubectl ${line} exited with ${code}`);
}

say('Creating a ComputeDomain');
await kubectl('apply -f docs/examples/domain.yaml');
const domain = world.adopt(await world.api.get({ resource: DOMAINS, namespace: 'default', name: 'training' }));
await until('its status', () => domain.object?.status);
await kubectl('get computedomains');

const [broken, crashing] = [nodes.at(-2), nodes.at(1)];
if (!broken || !crashing) throw new Error('the demo has too few nodes');
say(`Submitting a Job for both racks. Nobody has noticed that ${broken.name} still runs the host's own IMEX`);
broken.setImexFaults({ exitAtStart: 'failed to allocate the IMEX session: NV_ERR_IN_USE' });
await kubectl('apply -f e2e/demo/job.yaml');
const job = world.adoptWorkload({ labelSelector: 'batch.kubernetes.io/job-name=training', count: nodes.length });
await until(
  'the other pods',
  () => job.pods.filter(({ status }) => status?.phase === 'Running').length === nodes.length - 1,
);
await until('the cause to reach the domain', () => domain.condition()?.message.includes('NV_ERR_IN_USE'));
await until('the other nodes', () => domain.object?.status?.readyNodes === nodes.length - 1);
await kubectl('get pods');

say('One pod is stuck, and Kubernetes does not say why');
await kubectl(`computedomain why pod/${broken.workloads[0]?.ref.name}`, 1);
await kubectl('computedomain status training');

say("The host's IMEX is stopped. The daemon brings its own up, and the pod starts");
broken.setImexFaults();
await kubectl('wait --for=condition=Ready pods --all --timeout=120s');
await kubectl('computedomain wait training --timeout=60s');
await kubectl('computedomain racks');

say(`IMEX crashes on ${crashing.name}. It is back at once, but the job has lost memory that it shared`);
crashing.killImex();
await until('the record of the restart', () =>
  domain.object?.status?.restarts?.some(({ node }) => node === crashing.name),
);
await domain.untilReady(nodes);
await world.settle();
await kubectl('computedomain status training');
await kubectl('events --for computedomain/training --types=Warning');

say('The job ends, and the domain is deleted');
await job.finish();
await kubectl('wait --for=condition=Complete job/training --timeout=60s');
await kubectl('delete computedomain training');
await world.deleteDomains();
await kubectl(`get daemonsets,pods,computedomaincliques,resourceclaimtemplates,nodes -A -l ${DOMAIN_LABEL}`);

await world.close();
await world.plane.stop();
say('Done. Nothing is left running.');
process.exit(0);
