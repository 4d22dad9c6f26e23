/** The stand-in IMEX keeps its journal and reads its faults beside its config, so the rig has to find those folders. */
import { globSync, mkdirSync, readFileSync } from 'node:fs';
import path from 'node:path';
import { type ImexFaults, JOURNAL, writeImexFaults } from '../../harness/nodes/imex-journal.ts';
import { PLUGIN_FOLDER } from '../plugin/devices.ts';

/** Where a resident daemon keeps IMEX's files. It goes with the pod. */
const WORK_VOLUME = 'lib/kubelet/pods/*/volumes/kubernetes.io~empty-dir/work';

/** The folder that a node's daemon sees as /imexd when its claim names this domain. */
export function pluginFolder(clusterFolder: string, node: string, domainUID: string): string {
  return path.join(clusterFolder, node, 'lib', path.relative('/var/lib', PLUGIN_FOLDER), 'domains', domainUID);
}

/**
 * How often IMEX has started on a node: in its resident daemon's pod, or under the own DaemonSet of the given domain. A self-test,
 * whose node list has one slot, does not count.
 */
export function countImexStarts(clusterFolder: string, node: string, domainUID?: string): number {
  const folder = domainUID ? pluginFolder(clusterFolder, node, domainUID) : path.join(clusterFolder, node, WORK_VOLUME);
  return globSync(path.join(folder, JOURNAL)).flatMap(
    (file) => readFileSync(file, 'utf8').match(/"event":"start"(?!,"slots":1})/g) ?? [],
  ).length;
}

/** For the node's resident daemon, and for any daemon that the given domain's own DaemonSet will start. */
export function setImexFaults(clusterFolder: string, node: string, faults: ImexFaults, domainUID?: string): void {
  const ofDomain = domainUID ? [pluginFolder(clusterFolder, node, domainUID)] : [];
  for (const folder of [...globSync(path.join(clusterFolder, node, WORK_VOLUME)), ...ofDomain]) {
    mkdirSync(folder, { recursive: true });
    writeImexFaults(folder, faults);
  }
}
