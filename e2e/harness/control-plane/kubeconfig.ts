import { writeFileSync } from 'node:fs';

export interface Access {
  readonly server: string;
  readonly caFile: string;
  readonly token: string;
  readonly namespace?: string;
}

/** Writes `file`, with the token in `file.token` so that a test can rotate it. */
export function writeKubeconfig(file: string, { server, caFile, token, namespace }: Access): string {
  writeFileSync(`${file}.token`, token);
  const config = {
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': 'local',
    clusters: [{ name: 'local', cluster: { server, 'certificate-authority': caFile } }],
    users: [{ name: 'local', user: { tokenFile: `${file}.token` } }],
    contexts: [{ name: 'local', context: { cluster: 'local', user: 'local', namespace } }],
  };
  writeFileSync(file, JSON.stringify(config));
  return file;
}
