import { closeSync, ftruncateSync, openSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { dnsNames } from '@compute-domains/api/names';
import { codeOf, fileFault, messageOf, UsageError } from '@compute-domains/service/errors';
import { decodeText } from '@compute-domains/service/text-file';
import type { DaemonSettings } from './flags.ts';
import { renderConfig } from './imex/config.ts';
import { renderHosts } from './peers/hosts.ts';

export interface ImexPaths {
  readonly template: string;
  readonly config: string;
  readonly nodes: string;
}

export function imexPaths(directory: string): ImexPaths {
  return {
    template: path.join(directory, 'imexd.cfg.tmpl'),
    config: path.join(directory, 'imexd.cfg'),
    nodes: path.join(directory, 'nodes.cfg'),
  };
}

export function readTextFile(file: string): string {
  try {
    return decodeText(readFileSync(file));
  } catch (error) {
    throw new UsageError(`cannot read ${file}: ${fileFault(error)}`);
  }
}

/** Reads the kubelet plugin's template, and throws if it cannot be rendered. It writes nothing. */
export function loadTemplate(settings: Pick<DaemonSettings, 'imexDir' | 'podIP' | 'overrides'>): string {
  const paths = imexPaths(settings.imexDir);
  const template = readTextFile(paths.template);
  try {
    renderConfig(template, { ...settings, nodesPath: paths.nodes });
  } catch (error) {
    throw new UsageError(`template ${paths.template}: ${messageOf(error)}`);
  }
  return template;
}

/** The files that IMEX reads. Each call writes only if the file differs, returns whether it did, and throws if it cannot. */
export interface ImexFiles {
  syncConfig(): boolean;
  syncNodes(): boolean;
  /** Takes the address of each slot. */
  syncHosts(addresses: ReadonlyMap<number, string>): boolean;
}

export function filesOnDisk(template: string, settings: DaemonSettings): ImexFiles {
  const { imexDir, workDir = imexDir, hostsFile, podUID, domainUID, dnsNameFormat, maxNodes } = settings;
  const paths = imexPaths(workDir);
  const config = renderConfig(template, { ...settings, nodesPath: paths.nodes });
  const names = dnsNames(domainUID, dnsNameFormat, maxNodes);
  return {
    syncConfig: () => syncFile(paths.config, config, podUID),
    syncNodes: () => syncFile(paths.nodes, `${names.join('\n')}\n`, podUID),
    syncHosts: (addresses) => syncHostsFile(hostsFile, names, addresses),
  };
}

/** By rename, because `check` may read the file at any moment. Another pod on the node may be writing it too. */
function syncFile(file: string, content: string, podUID: string): boolean {
  return writing(file, () => {
    if (readIfPresent(file)?.equals(Buffer.from(content))) return false;
    const draft = `${file}.${podUID}.new`;
    writeFileSync(draft, content);
    renameSync(draft, file);
    return true;
  });
}

/** Brings the hosts file up to date, and returns whether it had to change. */
export function syncHostsFile(file: string, names: readonly string[], addresses: ReadonlyMap<number, string>): boolean {
  return writing(file, () => {
    const current = readIfPresent(file)?.toString('latin1');
    const wanted = renderHosts(current ?? '', names, addresses);
    if (wanted === current) return false;
    // It is a bind mount, so it cannot be renamed over. Truncating first would show a reader an empty file, and
    // writing less than is there would show it the old tail; so pad, then cut the padding off.
    const descriptor = openSync(file, current === undefined ? 'wx' : 'r+');
    try {
      writeFileSync(descriptor, wanted.padEnd(current?.length ?? 0, '\n'), 'latin1');
      if (wanted.length < (current?.length ?? 0)) ftruncateSync(descriptor, wanted.length);
    } finally {
      closeSync(descriptor);
    }
    return true;
  });
}

function readIfPresent(file: string): Buffer | undefined {
  try {
    return readFileSync(file);
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}

function writing<T>(file: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw new UsageError(`cannot write ${file}: ${fileFault(error)}`);
  }
}
