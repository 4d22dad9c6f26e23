import { existsSync, lstatSync, readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { fileFault, UsageError } from '@compute-domains/service/errors';
import * as v from 'valibot';
import { filesOnDisk, type ImexFiles, imexPaths, loadTemplate, readTextFile, syncHostsFile } from '../files.ts';
import type { DaemonSettings } from '../flags.ts';
import { configValue } from '../imex/config.ts';
import type { Identity } from '../membership/identity.ts';

const jobMarkSchema = v.object({ domainUID: v.string(), domain: v.string(), podUID: v.string(), time: v.string() });

/** Says that IMEX runs under a job. A daemon that finds one at its start knows that the job has lost its IMEX. */
export type JobMark = v.InferOutput<typeof jobMarkSchema>;

/** The files of a resident daemon. */
export interface Workspace {
  filesFor(self: Identity): ImexFiles;
  /** Removes all that an IMEX has read or written. It throws if it cannot. */
  wipe(): void;
  readJobMark(): JobMark | undefined;
  /** Undefined removes the mark. */
  writeJobMark(mark: JobMark | undefined): void;
}

/** For a node without a fabric, which runs no IMEX. */
export const NO_WORKSPACE: Workspace = {
  filesFor: () => ({ syncConfig: () => false, syncNodes: () => false, syncHosts: () => false }),
  wipe() {},
  readJobMark: () => undefined,
  writeJobMark() {},
};

/**
 * Wipes the workspace for a new service. If that fails, so does each write of the service's files. The service then starts no
 * IMEX, and ends with the error only after it has removed an entry that an earlier container may have left as Ready.
 */
export function wipedFiles(workspace: Workspace): Workspace['filesFor'] {
  try {
    workspace.wipe();
    return (self) => workspace.filesFor(self);
  } catch (error) {
    const fail = (): never => {
      throw error;
    };
    return () => ({ syncConfig: fail, syncNodes: fail, syncHosts: fail });
  }
}

/** For a daemon without a domain. No IMEX starts without a wipe of its own, and that one reports a failure. */
export function wipeIfPossible(workspace: Workspace): void {
  ifPossible(() => workspace.wipe());
}

/** The settings with which IMEX names the files that it writes. */
const OUTPUT_KEYS = ['LOG_FILE_NAME', 'STATS_FILE_NAME'];

/**
 * The kubelet plugin removes its directory when the holder domain has been deleted. So the template is read once, and IMEX's
 * files are in the work directory, which belongs to the pod. Only the job mark must outlast the pod, and can be done without.
 */
export function workspaceOnDisk(settings: DaemonSettings): Workspace {
  const { imexDir, workDir = imexDir, hostsFile, imexStateDir } = settings;
  const template = loadTemplate(settings);
  const [paths, links] = [imexPaths(workDir), imexPaths(imexDir)];
  const markFile = path.join(imexDir, 'job.json');
  // Runbooks give nvidia-imex-ctl the config by its usual path.
  for (const file of workDir === imexDir ? [] : (['config', 'nodes'] as const)) {
    ifPossible(() => {
      rmSync(links[file], { force: true });
      symlinkSync(paths[file], links[file]);
    });
  }
  return {
    filesFor: (self) => filesOnDisk(template, { ...settings, ...self }),
    wipe(): void {
      const config = existsSync(paths.config) ? readTextFile(paths.config) : '';
      const outputs = OUTPUT_KEYS.flatMap((key) => withRotations(configValue(config, key)));
      // With its record of former peers, the next IMEX would wait for the last domain's nodes.
      for (const file of [...outputs, ...entriesOf(imexStateDir), paths.nodes, paths.config]) remove(file);
      syncHostsFile(hostsFile, [], new Map());
    },
    readJobMark: () => ifPossible(() => v.parse(jobMarkSchema, JSON.parse(readTextFile(markFile)))),
    writeJobMark: (mark) =>
      ifPossible(() => (mark ? writeFileSync(markFile, JSON.stringify(mark)) : rmSync(markFile, { force: true }))),
  };
}

function entriesOf(directory: string): string[] {
  return existsSync(directory) ? readdirSync(directory).map((name) => path.join(directory, name)) : [];
}

/** IMEX rotates a log to `NAME.1` and so on. A name such as /dev/stdout is no file of IMEX's. */
function withRotations(file: string | undefined): string[] {
  if (!file) return [];
  const isOutput = (entry: string): boolean => entry.replace(/\.\d+$/, '') === file && lstatSync(entry).isFile();
  return entriesOf(path.dirname(file)).filter(isOutput);
}

function remove(file: string): void {
  try {
    rmSync(file, { force: true, recursive: true });
  } catch (error) {
    throw new UsageError(`cannot remove ${file}: ${fileFault(error)}`);
  }
}

function ifPossible<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}
