import { parseBoolean } from '@compute-domains/api/gates';
import { keepWarmOf } from '@compute-domains/api/keep-warm';
import type { Meta } from '@compute-domains/api/meta';
import { GROUP_LABEL, KEEP_WARM_ANNOTATION, POD_ANNOTATIONS, PROTECT_ANNOTATION } from '@compute-domains/api/names';
import { formatDuration } from '@compute-domains/service/duration';
import { messageOf } from '@compute-domains/service/errors';
import { distance } from 'fastest-levenshtein';
import { isLive } from '../state/pod.ts';
import { eventsOf } from '../state/state.ts';
import type { Analyzer, Finding } from './analyzer.ts';

const OF_DOMAIN = [KEEP_WARM_ANNOTATION, PROTECT_ANNOTATION];
const SETTINGS = [...OF_DOMAIN, ...POD_ANNOTATIONS, GROUP_LABEL];

export const settingIgnored: Analyzer<'InvalidKeepWarm' | 'SettingIgnored'> = {
  order: 920,
  reasons: {
    InvalidKeepWarm: [
      'note',
      `The annotation ${KEEP_WARM_ANNOTATION} is no duration, is negative, or is over the limit.`,
      "Give the annotation a duration such as 30s or 5m, within the cluster's limit.",
    ],
    SettingIgnored: [
      'note',
      'A label or annotation of this project is mistyped, misplaced or has no valid value.',
      'Correct it. A pod takes its settings when it is created.',
    ],
  },
  run(state) {
    const ignored = (where: string, problems: readonly string[]): Finding<'SettingIgnored'>[] =>
      problems.map((problem) => ({ reason: 'SettingIgnored', message: `on ${where}, ${problem}` }));
    const pods = state.pods.filter(isLive);
    // Some operators copy annotations between a workload and its pods.
    const inEffect = POD_ANNOTATIONS.filter((key) => pods.some(({ annotations }) => key in annotations));
    return [
      ...state.domains.flatMap(({ domain, summary }) => {
        const text = domain.metadata.annotations?.[KEEP_WARM_ANNOTATION];
        // Only the controller knows the cluster's limit. Its Warning outlasts a correction, so it must be about this value.
        const warning = eventsOf(state, summary).findLast(({ reason }) => reason === 'InvalidKeepWarm')?.message;
        const { ms, problem } = keepWarmOf(domain);
        const message = problem ?? (text && warning?.includes(`asks for ${formatDuration(ms)},`) ? warning : undefined);
        const own = [...misplaced(domain.metadata, OF_DOMAIN), ...unclearProtection(domain.metadata)];
        return [
          ...(message ? [{ reason: 'InvalidKeepWarm' as const, message }] : []),
          ...ignored(`domain ${summary.name}`, own),
        ];
      }),
      ...pods.flatMap((pod) => ignored('the pods', misplaced(pod, GROUP_LABEL in pod.labels ? POD_ANNOTATIONS : []))),
      ...state.owners.flatMap((owner) => ignored(`${owner.kind} ${owner.name}`, misplaced(owner, inEffect))),
    ];
  },
};

/** The group has a cause of its own, since without it the job fails. */
function misplaced(
  { labels = {}, annotations = {} }: Pick<Meta, 'labels' | 'annotations'>,
  valid: readonly string[],
): string[] {
  return Object.keys({ ...labels, ...annotations }).flatMap((key) => {
    if (key === GROUP_LABEL || (valid.includes(key) && key in annotations)) return [];
    const home = OF_DOMAIN.includes(key) ? 'a ComputeDomain' : `a pod that has the label ${GROUP_LABEL}`;
    if (SETTINGS.includes(key)) return `${key} is ignored: it counts only as an annotation of ${home}`;
    const meant = key.startsWith('compute') && SETTINGS.find((setting) => distance(setting, key) <= 2);
    return meant ? `${key} is ignored; did you mean ${meant}?` : [];
  });
}

function unclearProtection({ annotations }: Meta): string[] {
  try {
    parseBoolean(annotations?.[PROTECT_ANNOTATION]?.trim() ?? 'true');
    return [];
  } catch (error) {
    return [`${PROTECT_ANNOTATION} counts as true: ${messageOf(error)}`];
  }
}
