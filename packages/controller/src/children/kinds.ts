import type { ChildKind, ChildSettings } from './child-kind.ts';
import { claimTemplateKind } from './claim-templates.ts';
import { daemonSetKind } from './daemon-sets.ts';

/** Every kind of child. A kind that is listed here is watched, created, restored and torn down. */
export function childKinds(settings: ChildSettings): ChildKind[] {
  return [claimTemplateKind(settings), daemonSetKind(settings)];
}
