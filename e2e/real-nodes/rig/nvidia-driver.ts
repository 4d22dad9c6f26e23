/** What NVIDIA's real kubelet plugin needs in order to run on a node without a GPU. */
import { execFile } from 'node:child_process';
import { cp, mkdir, readFile, symlink, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { promisify } from 'node:util';
import { dump, load } from 'js-yaml';
import * as v from 'valibot';
import { STAND_IN } from '../../harness/paths.ts';
import { FABRIC } from './config-files.ts';

const IMAGE = { repository: 'localhost/nvidia-dra-driver', tag: 'peer', pullPolicy: 'Never' } as const;
export const NVIDIA_IMAGE = `${IMAGE.repository}:${IMAGE.tag}`;

// Both are under a node's /var/lib, because any other host path would be the real machine's.
const DRIVER_ROOT = 'nvidia/driver';
const PROC_DEVICES = 'nvidia/devices';

const profileSchema = v.looseObject({
  system: v.looseObject({ driver_version: v.string() }),
  device_defaults: v.looseObject({}),
});

/** Copies the chart. The rig's values become its defaults, so that the manual's commands run as they are written. */
export async function writeChart(peerDir: string, target: string): Promise<void> {
  await cp(path.join(peerDir, 'chart'), target, { recursive: true, dereference: true });
  const file = path.join(target, 'values.yaml');
  const values = {
    ...v.parse(v.looseObject({}), load(await readFile(file, 'utf8'))),
    image: IMAGE,
    nvidiaDriverRoot: `/var/lib/${DRIVER_ROOT}`,
    altProcDevices: `/var/lib/${PROC_DEVICES}`,
  };
  await writeFile(file, dump(values));
}

/** Lays out a GPU driver of the mock NVML library and the stand-in IMEX, in the folder that is a node's /var/lib. */
export async function writeDriverRoot(peerDir: string, varLib: string): Promise<void> {
  const inRoot = (name: string): string => path.join(varLib, DRIVER_ROOT, name);
  for (const folder of ['config', 'dev', 'proc/driver/nvidia/capabilities', 'usr/bin', 'usr/lib64']) {
    await mkdir(inRoot(folder), { recursive: true });
  }

  const profile = v.parse(profileSchema, load(await readFile(path.join(peerDir, 'mock-nvml/config.yaml'), 'utf8')));
  profile.device_defaults.fabric = { cluster_uuid: FABRIC.clusterUUID, clique_id: FABRIC.clique, state: 'completed' };
  await writeFile(inRoot('config/config.yaml'), dump(profile));
  const library = `libnvidia-ml.so.${profile.system.driver_version}`;
  await cp(path.join(peerDir, 'mock-nvml/libnvidia-ml.so'), inRoot(`usr/lib64/${library}`), { dereference: true });
  await symlink(library, inRoot('usr/lib64/libnvidia-ml.so.1'));

  await cp(STAND_IN, inRoot('usr/bin'), { recursive: true });
  await writeFile(inRoot('usr/bin/nvidia-smi'), '#!/bin/sh\n', { mode: 0o755 });

  // Linux keeps the majors 60 to 63 for experiments, so these numbers lead to no real device.
  for (const [name, minor] of Object.entries({ nvidia0: 0, nvidiactl: 255 })) {
    await promisify(execFile)('mknod', [inRoot(`dev/${name}`), 'c', '60', String(minor)]);
  }
  const majors = 'Character devices:\n61 nvidia-caps-imex-channels\n62 nvidia-caps\n\nBlock devices:\n';
  await writeFile(path.join(varLib, PROC_DEVICES), majors);
  const capability = 'DeviceFileMinor: 512\nDeviceFileMode: 438\nDeviceFileModify: 0\n';
  await writeFile(inRoot('proc/driver/nvidia/capabilities/fabric-imex-mgmt'), capability);
}
