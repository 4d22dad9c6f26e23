/** Runs one scenario inside the cluster's network, prints its figures as JSON, and leaves the cluster empty. */
import { Api, clientFor } from '../../harness/control-plane/api.ts';
import { Timeline } from '../timeline.ts';
import { SCENARIOS, type TrialOrder } from './scenarios.ts';
import { Tenant } from './tenant.ts';

const order: TrialOrder = JSON.parse(process.argv[2] ?? '');
const api = new Api(await clientFor(process.env.KUBECONFIG ?? '', 'bench'));
const timeline = await Timeline.start(api.client);
const tenant = new Tenant(api, timeline, order);

console.log(JSON.stringify(await SCENARIOS[order.scenario](tenant)));

await tenant.leave();
timeline.stop();
api.client.close();
