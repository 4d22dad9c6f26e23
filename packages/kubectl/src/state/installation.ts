import type { CrdFlavor } from '@compute-domains/api/domain';
import type { Placement } from '@compute-domains/api/placement';
import type { DaemonPod } from '@compute-domains/api/pod';
import type { ResidentDaemonSet } from '@compute-domains/api/resident';
import type { Node } from '@compute-domains/api/room';
import type { Controllers } from './controllers.ts';
import type { Webhook } from './webhook.ts';

export type CrdState = CrdFlavor | 'missing' | 'unreadable';

/** A part is undefined when the user may not read it. */
export interface Installation {
  readonly domainCrd: CrdState;
  readonly cliqueCrd: CrdState;
  readonly deviceClasses: readonly string[] | 'unserved' | undefined;
  readonly controllers: Controllers;
  readonly nodes: readonly Node[] | undefined;
  /** By node, the types of device that the kubelet plugin publishes. */
  readonly devices: ReadonlyMap<string, ReadonlySet<string>> | undefined;
  /** One for each DaemonSet of NVIDIA's kubelet plugin. */
  readonly pluginPlacements: readonly Placement[] | undefined;
  readonly residentDaemonSet: ResidentDaemonSet | 'missing' | undefined;
  readonly residents: readonly DaemonPod[] | undefined;
  readonly hasHostManagedDomain: boolean;
  readonly domainUIDs: ReadonlySet<string> | undefined;
  readonly webhook: Webhook;
}
