import type { ClusterVersions, Versions } from '../documents.ts';
import { table } from './layout.ts';
import type { Style } from './style.ts';

export function drawVersions({ plugin, cluster }: Versions, style: Style): string[] {
  const ofCluster = cluster
    ? [...describeControllers(cluster).map((text) => ['Controller:', text]), ['Kubernetes:', cluster.kubernetes]]
    : [];
  return table([['Plugin:', plugin], ...ofCluster], style.width, ' ');
}

function describeControllers({ controllers }: ClusterVersions): string[] {
  if (controllers === null) return ['not visible with your permissions'];
  if (controllers.length === 0) return ['no Deployment runs one'];
  return controllers.map(
    ({ namespace, name, images, readyReplicas }) =>
      `${images.join(', ')} (${namespace}/${name}, ${readyReplicas} ready)`,
  );
}
