/** A stand-in for NVIDIA's kubelet plugin: it speaks DRA to a real kubelet and CDI to a real containerd. */
import { readFile } from 'node:fs/promises';
import { connect } from './api.ts';
import { type ClaimRef, Devices, DRIVER, PLUGIN_FOLDER } from './devices.ts';
import { type Method, serve } from './grpc.ts';
import { encode, type Field, textOf, valuesOf } from './protobuf.ts';
import type { PluginSettings } from './settings.ts';

const DRA_SERVICE = '/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin';
const DRA_SOCKET = `${PLUGIN_FOLDER}/dra.sock`;

const settings: PluginSettings = JSON.parse(await readFile(process.argv[2] ?? '', 'utf8'));
const api = connect(settings);
const devices = new Devices(settings, api);

/** Both calls take a list of claims and answer with a map from each claim's UID to its result or its error. */
function forEachClaim(errorField: number, handle: (claim: ClaimRef, signal: AbortSignal) => Promise<Field[]>): Method {
  return async (request, signal) => {
    const entries: Field[] = [];
    for (const message of valuesOf(request, 1)) {
      const claim = { namespace: textOf(message, 1), uid: textOf(message, 2), name: textOf(message, 3) };
      const result = await handle(claim, signal).catch((error: unknown): Field[] => {
        console.error(`${claim.name}: ${error}`);
        return [[errorField, String(error)]];
      });
      entries.push([1, numbered(claim.uid, encode(result))]);
    }
    return encode(entries);
  };
}

/** A message whose fields are 1, 2, 3 and so on. */
function numbered(...values: (string | Buffer)[]): Buffer {
  return encode(values.map((value, index) => [index + 1, value]));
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

await serve(DRA_SOCKET, {
  [`${DRA_SERVICE}/NodePrepareResources`]: forEachClaim(2, async (claim, signal) => {
    const { request, pool, device, cdiID } = await devices.prepare(claim, signal);
    return [[1, numbered(request, pool, device, cdiID)]];
  }),
  [`${DRA_SERVICE}/NodeUnprepareResources`]: forEachClaim(1, async (claim) => {
    await devices.unprepare(claim);
    return [];
  }),
});
await serve(`/var/lib/kubelet/plugins_registry/${DRIVER}-reg.sock`, {
  '/pluginregistration.Registration/GetInfo': async () => numbered('DRAPlugin', DRIVER, DRA_SOCKET, 'v1.DRAPlugin'),
  '/pluginregistration.Registration/NotifyRegistrationStatus': async (status) => {
    const refusal = textOf(status, 2);
    // Not sooner: a kubelet that starts deletes the slices of drivers that it does not know yet.
    if (refusal === '') await publishDevices();
    console.log(refusal || 'registered');
    return encode([]);
  },
});
