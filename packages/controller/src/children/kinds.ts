import type { ChildKind, ChildSettings } from './child-kind.ts';
import { claimTemplateKind } from './claim-templates.ts';
import { ADOPTED_DAEMON_SETS } from './daemon-sets.ts';

/** Every kind of child. A kind that is listed here is watched and torn down, and those that it desires are created and restored. */
export function childKinds(settings: ChildSettings): ChildKind[] {
  return [claimTemplateKind(settings), ADOPTED_DAEMON_SETS];
}
