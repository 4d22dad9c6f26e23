import { closeSync, ftruncateSync, openSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { codeOf, fileFault, messageOf, UsageError } from '@compute-domains/service/errors';
import { decodeText } from '@compute-domains/service/text-file';
import { renderHosts } from '../peers/hosts.ts';
import { type ConfigValues, renderConfig } from './config.ts';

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

/** Reads and renders the template, and writes nothing. */
export function loadConfig(paths: ImexPaths, values: Omit<ConfigValues, 'nodesPath'>): string {
  const template = readTextFile(paths.template);
  try {
    return renderConfig(template, { ...values, nodesPath: paths.nodes });
  } catch (error) {
    throw new UsageError(`template ${paths.template}: ${messageOf(error)}`);
  }
}

/** By rename, because `check` may read the file at any moment. Another pod on the node may be writing it too. */
export function replaceFile(file: string, content: string, podUID: string): void {
  const draft = `${file}.${podUID}.new`;
  writing(file, () => {
    writeFileSync(draft, content);
    renameSync(draft, file);
  });
}

/** Returns whether the file had to be, and could be, put back. A failure is no reason to end a running IMEX. */
export function restoreFile(file: string, content: string, podUID: string): boolean {
  try {
    if (readIfPresent(file)?.equals(Buffer.from(content))) return false;
    replaceFile(file, content, podUID);
    return true;
  } catch {
    return false;
  }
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
