import { VERSION } from '@compute-domains/service/version';
import * as v from 'valibot';
import { documentOf, type Versions } from '../documents.ts';
import { search } from '../load/access.ts';
import { DEPLOYMENTS, likelyNamespaces } from '../load/controllers.ts';
import { drawVersions } from '../render/versions.ts';
import type { Session } from '../session.ts';
import { parseControllerDeployment } from '../state/controllers.ts';
import { type Command, flag } from './command.ts';

export const versionCommand: Command<{ readonly client?: boolean }> = {
  name: 'version',
  description: 'print the versions of the kubectl plugin, the controller and Kubernetes',
  flags: [flag('--client', "print only the kubectl plugin's, without contacting the cluster")],
  examples: [['Print the versions for a bug report', 'version']],
  async run({ client }, { connect, out }) {
    // As in kubectl, its own version is printed even when the cluster cannot be reached.
    let versions: Versions = documentOf('Versions', { plugin: VERSION, cluster: null });
    try {
      if (!client) versions = await readVersions(await connect());
    } finally {
      out.print(versions, drawVersions);
    }
    return true;
  },
};

export async function readVersions(session: Session): Promise<Versions> {
  const [server, { found, exhaustive }] = await Promise.all([
    session.client.getPath('/version'),
    search(session.reader, likelyNamespaces(session), { resource: DEPLOYMENTS }, parseControllerDeployment),
  ]);
  const controllers = found.map(({ namespace, name, images, readyReplicas }) => ({
    namespace,
    name,
    images,
    readyReplicas,
  }));
  const kubernetes = v.parse(v.object({ gitVersion: v.string() }), server).gitVersion;
  return documentOf('Versions', {
    plugin: VERSION,
    cluster: { kubernetes, controllers: exhaustive || found.length > 0 ? controllers : null },
  });
}
