/** A stand-in for NVIDIA's kubelet plugin: it speaks DRA to a real kubelet and CDI to a real containerd. */
import { readFile } from 'node:fs/promises';
import type { handleUnaryCall } from '@grpc/grpc-js';
import { connect } from './api.ts';
import { type ClaimRef, Devices, DRIVER, PLUGIN_FOLDER } from './devices.ts';
import { type Endpoint, serve, unary } from './server.ts';
import type { PluginSettings } from './settings.ts';

interface ClaimsRequest {
  readonly claims: readonly ClaimRef[];
}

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

/** Both DRA calls take a list of claims and answer with a map from each claim's UID to its result or its error. */
function forEachClaim(
  handle: (claim: ClaimRef, signal: AbortSignal) => Promise<object>,
): handleUnaryCall<ClaimsRequest, object> {
  return unary(async (request: ClaimsRequest, signal) => {
    const claims: Record<string, object> = {};
    for (const claim of request.claims) {
      claims[claim.uid] = await handle(claim, signal).catch((error: unknown) => {
        console.error(`${claim.name}: ${error}`);
        return { error: String(error) };
      });
    }
    return { claims };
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
  NodePrepareResources: forEachClaim(async (claim, signal) => {
    const { request, pool, device, cdiID } = await devices.prepare(claim, signal);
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
