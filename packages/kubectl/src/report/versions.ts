import { VERSION } from '@compute-domains/service/version';
import { type Envelope, OUTPUT_VERSION, withCleanText } from './documents.ts';

export interface ControllerImage {
  readonly namespace: string;
  readonly name: string;
  readonly images: readonly string[];
  readonly readyReplicas: number;
}

export interface ClusterVersions {
  readonly kubernetes: string;
  /** This project's or NVIDIA's. Null when the user may not look for one. */
  readonly controllers: readonly ControllerImage[] | null;
}

export interface Versions extends Envelope<'Versions'> {
  readonly plugin: string;
  /** Null with `--client`. */
  readonly cluster: ClusterVersions | null;
}

export function reportVersions(cluster: ClusterVersions | null): Versions {
  return withCleanText({ apiVersion: OUTPUT_VERSION, kind: 'Versions', plugin: VERSION, cluster });
}
