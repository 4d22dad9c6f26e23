import { closeSync, openSync, rmSync, writeFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { codeOf, fileFault, UsageError } from '@compute-domains/service/errors';
import { pack } from 'tar-stream';
import type { ArchiveFile } from './assemble.ts';

/** A gzipped tar archive that unpacks into one folder. */
export async function packArchive(folder: string, files: readonly ArchiveFile[], mtime: Date): Promise<Buffer> {
  const archive = pack();
  for (const { path, text } of files) archive.entry({ name: `${folder}/${path}`, mtime }, text);
  archive.finalize();
  const chunks: Uint8Array[] = [];
  for await (const chunk of archive) chunks.push(chunk as Uint8Array);
  return gzipSync(Buffer.concat(chunks));
}

/** Never replaces a file, and leaves none behind that is cut short. Only its owner may read it. */
export function writeNewFile(file: string, bytes: Uint8Array): void {
  let descriptor: number | undefined;
  try {
    descriptor = openSync(file, 'wx', 0o600);
    writeFileSync(descriptor, bytes);
    closeSync(descriptor);
  } catch (error) {
    if (descriptor !== undefined) rmSync(file);
    const fault = codeOf(error) === 'EEXIST' ? 'it exists; remove it, or name another with --file' : fileFault(error);
    throw new UsageError(`cannot write ${file}: ${fault}`);
  }
}
