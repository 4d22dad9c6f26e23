import * as v from 'valibot';
import { type ControllerImage, reportVersions, type Versions } from '../report/versions.ts';
import type { Session } from '../session.ts';
import { search } from './access.ts';
import { DEPLOYMENTS, likelyNamespaces } from './controllers.ts';
import { parseControllerDeployment } from './objects.ts';

const serverSchema = v.object({ gitVersion: v.string() });
const imagesSchema = v.object({
  spec: v.object({ template: v.object({ spec: v.object({ containers: v.array(v.object({ image: v.string() })) }) }) }),
});

function parseControllerImage(raw: unknown): ControllerImage | undefined {
  const controller = parseControllerDeployment(raw);
  if (!controller) return undefined;
  const { namespace, name, readyReplicas } = controller;
  const images = v.parse(imagesSchema, raw).spec.template.spec.containers.map(({ image }) => image);
  return { namespace, name, images, readyReplicas };
}

export async function readVersions(session: Session): Promise<Versions> {
  const [server, { found, exhaustive }] = await Promise.all([
    session.client.getPath('/version'),
    search(session.client, likelyNamespaces(session), { resource: DEPLOYMENTS }, parseControllerImage),
  ]);
  const controllers = exhaustive || found.length > 0 ? found : null;
  return reportVersions({ kubernetes: v.parse(serverSchema, server).gitVersion, controllers });
}
