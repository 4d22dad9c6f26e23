import { MAX_RESTART_RECORDS } from '@compute-domains/api/restarts';
import { firstFew } from '@compute-domains/api/text';
import type { DomainList, DomainSummary } from '../report/documents.ts';
import { shortDuration, table } from './layout.ts';
import { drawNote, drawStatusWord, drawUnseen } from './parts.ts';
import type { Style } from './style.ts';

export function drawList(list: DomainList, style: Style, withNamespace: boolean, now: Date): string[] {
  const age = ({ creationTimestamp }: DomainSummary): string =>
    creationTimestamp ? shortDuration(now.getTime() - Date.parse(creationTimestamp)) : '-';
  const columns: [shown: boolean, title: string, cell: (item: DomainSummary) => string][] = [
    [withNamespace, 'NAMESPACE', ({ namespace }) => namespace],
    [true, 'NAME', ({ name }) => name],
    [true, 'STATUS', (item) => drawStatusWord(item, style)],
    [true, 'NODES', ({ readyNodes, expectedNodes }) => `${readyNodes}/${expectedNodes}`],
    [true, 'CLIQUES', ({ cliques }) => String(cliques)],
    [true, 'REASON', ({ reason }) => reason],
    [true, 'AGE', age],
    [list.items.some((item) => notesOf(item) !== ''), 'NOTES', (item) => notesOf(item) || '-'],
    [list.items.some(({ owner }) => owner), 'OWNER', ({ owner }) => owner ?? '-'],
    [style.wide, 'MESSAGE', ({ message }) => message],
  ];
  const shown = columns.filter(([isShown]) => isShown);
  return table([shown.map(([, title]) => title), ...list.items.map((item) => shown.map(([, , cell]) => cell(item)))]);
}

/** Without spaces, so that the columns can be told apart. */
function notesOf({ linkFault, restarts, daemonsOutdated, pendingPods, warmNodes }: DomainSummary): string {
  const notes = [
    linkFault,
    restarts.length > 0 && `restarts=${restarts.length}${restarts.length < MAX_RESTART_RECORDS ? '' : '+'}`,
    daemonsOutdated && 'DaemonsOutdated',
    pendingPods && `pending=${pendingPods}`,
    warmNodes && `warm=${warmNodes}`,
  ];
  return notes.filter(Boolean).join(',');
}

/** These notes go to stderr, so that stdout holds only the table and scripts can parse it. */
export function drawListNotes({ items, controller, unseen }: DomainList, style: Style): string[] {
  const waiting = items.filter(({ status, pendingPods }) => status === 'Ready' && pendingPods).map(({ name }) => name);
  const unplaced = `Ready, but with pods that have no node yet: ${firstFew(waiting)}. "why NAME" says what holds them.`;
  return [
    ...(waiting.length > 0 ? drawNote(unplaced, style) : []),
    ...(controller?.state === 'Down' ? drawNote(`${controller.message}.`, style) : []),
    ...drawUnseen(unseen, style),
  ];
}
