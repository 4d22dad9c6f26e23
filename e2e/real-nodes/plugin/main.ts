/** A stand-in for NVIDIA's kubelet plugin: it speaks DRA to a real kubelet and CDI to a real containerd. */
import { readFile } from 'node:fs/promises';
import { setTimeout as pause } from 'node:timers/promises';
import type { handleUnaryCall } from '@grpc/grpc-js';
import { connect } from './api.ts';
import { type ClaimRef, Devices, DRIVER, PLUGIN_FOLDER, Refusal } from './devices.ts';
import { CALL_LIMIT_MS, pauseBeforeAttemptMs } from './rules.ts';
import { type Endpoint, serve, unary } from './server.ts';
import type { PluginSettings } from './settings.ts';

interface ClaimsRequest {
  readonly claims: readonly ClaimRef[];
}

type Attempt = (claim: ClaimRef) => Promise<object>;

interface RegistrationStatus {
  readonly pluginRegistered: boolean;
  readonly error: string;
}

const DRA: Endpoint = {
  protoFile: 'dra.proto',
  service: 'k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin',
  socket: `${PLUGIN_FOLDER}/dra.sock`,
};
const REGISTRATION: Endpoint = {
  protoFile: 'registration.proto',
  service: 'pluginregistration.Registration',
  socket: `/var/lib/kubelet/plugins_registry/${DRIVER}-reg.sock`,
};

const settings: PluginSettings = JSON.parse(await readFile(process.argv[2] ?? '', 'utf8'));
const api = connect(settings);
const devices = new Devices(settings, api);

/** The attempt that is running. Like NVIDIA's plugin, this one makes one at a time, across all calls. */
let lock: Promise<unknown> = Promise.resolve();

/** Resolves with the claim's result or its refusal, and rejects when the call's time is up. */
async function keepTrying(claim: ClaimRef, attempt: Attempt, signal: AbortSignal): Promise<object> {
  for (let number = 0; ; number++) {
    await pause(pauseBeforeAttemptMs(number), undefined, { signal });
    const result = lock.then(() => attempt(claim));
    lock = result.catch((error: unknown) => console.error(`${new Date().toISOString()} ${claim.name}: ${error}`));
    try {
      return await result;
    } catch (error) {
      if (error instanceof Refusal) return { error: error.message };
    }
  }
}

/** Both DRA calls take a list of claims and answer with a map from each claim's UID to its result or its error. */
function forEachClaim(attempt: Attempt): handleUnaryCall<ClaimsRequest, object> {
  return unary(async ({ claims }: ClaimsRequest, cancelled) => {
    const signal = AbortSignal.any([cancelled, AbortSignal.timeout(CALL_LIMIT_MS)]);
    const answers = claims.map(async (claim) => [claim.uid, await keepTrying(claim, attempt, signal)]);
    return { claims: Object.fromEntries(await Promise.all(answers)) };
  });
}

async function publishDevices(): Promise<void> {
  await api.send('POST', '/apis/resource.k8s.io/v1/resourceslices', {
    metadata: { generateName: `${settings.node}-` },
    spec: {
      driver: DRIVER,
      nodeName: settings.node,
      pool: { name: settings.node, generation: 1, resourceSliceCount: 1 },
      devices: ['channel', 'daemon'].map((type) => ({ name: `${type}-0`, attributes: { type: { string: type } } })),
    },
  });
}

await serve(DRA, {
  NodePrepareResources: forEachClaim(async (claim) => {
    const { request, pool, device, cdiID } = await devices.prepare(claim);
    return { devices: [{ requestNames: [request], poolName: pool, deviceName: device, cdiDeviceIds: [cdiID] }] };
  }),
  NodeUnprepareResources: forEachClaim(async (claim) => {
    await devices.unprepare(claim);
    return {};
  }),
});
await serve(REGISTRATION, {
  GetInfo: unary(async () => ({
    type: 'DRAPlugin',
    name: DRIVER,
    endpoint: DRA.socket,
    supportedVersions: ['v1.DRAPlugin'],
  })),
  NotifyRegistrationStatus: unary(async ({ pluginRegistered, error }: RegistrationStatus) => {
    // A starting kubelet deletes the ResourceSlices of drivers that it does not know, so publish only once registered.
    if (pluginRegistered) await publishDevices();
    console.log(pluginRegistered ? 'registered' : error);
    return {};
  }),
});
