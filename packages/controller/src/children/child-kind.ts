import type { ComputeDomain, DomainSpec } from '@compute-domains/api/domain';
import type { ObjectRef } from '@compute-domains/kube/client/resource';
import type { WatchedKind } from '../cache/kind-cache.ts';
import type { Child, DomainView, MetadataOnly } from '../cache/view.ts';
import type { Step } from '../executor.ts';
import type { ControllerSettings } from '../flags.ts';
import type { ClaimApiVersion } from './template-manifests.ts';

export interface ChildSettings {
  readonly settings: ControllerSettings;
  readonly claimApiVersion: ClaimApiVersion;
}

/** A child that a domain should have. */
export interface DesiredChild {
  readonly ref: ObjectRef;
  /** The objects that already play its part. NVIDIA's controller has generated names, and sometimes made two. */
  readonly existing: readonly MetadataOnly[];
  readonly manifest: () => object;
}

export interface ChildKind extends WatchedKind<Child> {
  desired(view: DomainView, domain: ComputeDomain, spec: DomainSpec): DesiredChild[];
  /** The changes to the children that exist. */
  updates(view: DomainView): readonly Step[];
}
