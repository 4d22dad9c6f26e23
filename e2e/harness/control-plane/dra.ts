/** The objects of Dynamic Resource Allocation that NVIDIA's chart and plugin provide, in any version of the API. */
import { CHANNEL_DEVICE_CLASS, DAEMON_DEVICE_CLASS, DRIVER_NAME } from '@compute-domains/api/names';
import type { Resource } from '@compute-domains/kube/client/resource';
import type { Api } from './api.ts';
import { claimVersions } from './version.ts';

export type DeviceType = 'channel' | 'daemon';

export const DEVICE_TYPES: readonly DeviceType[] = ['channel', 'daemon'];
const CLASS_NAMES = { channel: CHANNEL_DEVICE_CLASS, daemon: DAEMON_DEVICE_CLASS } as const;

export class Dra {
  readonly classes: Resource;
  readonly slices: Resource;
  readonly claims: Resource;
  readonly templates: Resource;
  /** `v1beta1` nests a device's attributes, and has no `exactly` in a request. */
  readonly #isFirstBeta: boolean;

  private constructor(version: string) {
    const apiVersion = `resource.k8s.io/${version}`;
    this.classes = { apiVersion, kind: 'DeviceClass', plural: 'deviceclasses' };
    this.slices = { apiVersion, kind: 'ResourceSlice', plural: 'resourceslices' };
    this.claims = { apiVersion, kind: 'ResourceClaim', plural: 'resourceclaims' };
    this.templates = { apiVersion, kind: 'ResourceClaimTemplate', plural: 'resourceclaimtemplates' };
    this.#isFirstBeta = version === 'v1beta1';
  }

  /** In the newest version that the server offers, if it offers any. */
  static async discover({ client }: Api): Promise<Dra | undefined> {
    for (const version of claimVersions())
      if (await client.serves(`resource.k8s.io/${version}`)) return new Dra(version);
    return undefined;
  }

  request(name: string, deviceClassName: string): object {
    return { name, ...(this.#isFirstBeta ? { deviceClassName } : { exactly: { deviceClassName } }) };
  }

  deviceClass(type: DeviceType): object {
    const expression = `device.driver == '${DRIVER_NAME}' && device.attributes['${DRIVER_NAME}'].type == '${type}'`;
    return { metadata: { name: CLASS_NAMES[type] }, spec: { selectors: [{ cel: { expression } }] } };
  }

  slice(name: string, nodeName: string, types: readonly DeviceType[]): object {
    const devices = types.map((type) => {
      const attributes = { type: { string: type }, id: { int: 0 } };
      return { name: `${type}-0`, ...(this.#isFirstBeta ? { basic: { attributes } } : { attributes }) };
    });
    const pool = { name: nodeName, generation: 1, resourceSliceCount: 1 };
    return { metadata: { name }, spec: { driver: DRIVER_NAME, nodeName, pool, devices } };
  }
}
