import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { holds } from '../../service/test/property.ts';
import { Store } from '../src/informer/store.ts';

const A = { name: 'a' };
const item = (version, { uid = 'first', group = 'g', name = 'a' } = {}) =>
  Object.freeze({ metadata: Object.freeze({ name, uid, resourceVersion: String(version) }), group });

function storeWith(items, version) {
  const changes = [];
  const store = new Store({ indexBy: ({ group }) => group || undefined, onChange: (group) => changes.push(group) });
  store.replace({ items: items, resourceVersion: String(version) });
  changes.length = 0;
  return { store, changes };
}

test('a reply is seen at once, and the watch catching up with it is no change', () => {
  const { store, changes } = storeWith([item(8)], 8);
  store.remember(item(10));
  store.observe('9', A, item(9));
  store.observe('10', A, item(10));
  expect([store.get(A), changes]).toEqual([item(10), ['g']]);
});

test('a late reply does not bring back what the watch has seen deleted', () => {
  const { store } = storeWith([item(1)], 1);
  store.observe('3', A, undefined);
  store.remember(item(2));
  expect(store.get(A)).toBeUndefined();
});

test('neither a late event nor an earlier list brings back what a request found gone', () => {
  const { store } = storeWith([item(1)], 1);
  store.beginList();
  store.forget(item(1));
  store.observe('2', A, item(2));
  store.replace({ items: [item(3)], resourceVersion: '3' });
  expect(store.get(A)).toBeUndefined();
  store.observe('5', A, item(5, { uid: 'second' }));
  expect(store.get(A).metadata.uid).toBe('second');
});

test('a list that was asked for later does bring it back', () => {
  const { store } = storeWith([item(1)], 1);
  store.forget(item(1));
  store.beginList();
  store.replace({ items: [item(3)], resourceVersion: '3' });
  expect(store.get(A)).toEqual(item(3));
});

test('a watch that lags across two deletions does not bring the second object back', () => {
  const { store } = storeWith([item(1)], 1);
  const second = item(3, { uid: 'second' });
  store.remember(second);
  store.forget(second);
  store.observe('2', { ...A, uid: 'first' }, undefined);
  store.observe('3', second.metadata, second);
  expect(store.get(A)).toBeUndefined();
});

test("an object's deletion does not take its namesake", () => {
  const { store } = storeWith([item(1)], 1);
  store.remember(item(3, { uid: 'second' }));
  store.observe('2', A, undefined);
  store.forget(item(1));
  expect(store.get(A).metadata.uid).toBe('second');
});

test('a list drops what it lacks, keeps what is newer than it, and reports only differences', () => {
  const [same, gone, newer] = [item(1), item(2, { name: 'b', group: 'gone' }), item(9, { name: 'c' })];
  const { store, changes } = storeWith([same, gone], 2);
  store.beginList();
  store.remember(newer);
  store.replace({ items: [same], resourceVersion: '5' });
  expect([store.byIndex('g'), store.indexKeys(), changes]).toEqual([[same, newer], ['g'], ['g', 'gone']]);
});

test('a list from a restored backup replaces everything', () => {
  const { store } = storeWith([item(50), item(60, { name: 'b' })], 100);
  store.replace({ items: [item(7)], resourceVersion: '20' });
  expect(store.byIndex('g')).toEqual([item(7)]);
});

test('so does one that has since passed the old version, and a reply from before the restore does not survive it', () => {
  const { store } = storeWith([item(50)], 100);
  store.beginList();
  store.remember(item(7));
  store.replace({ items: [item(7)], resourceVersion: '120' });
  expect(store.get(A)).toEqual(item(7));
});

test('a reply that takes an object out is not undone by an older event', () => {
  const { store } = storeWith([item(10)], 10);
  store.remember(item(12, { group: '' }));
  store.observe('11', A, item(11));
  expect(store.get(A)).toBeUndefined();
});

test.each([
  ['before', (list, events) => [list(), events()]],
  ['after', (list, events) => [events(), list()]],
])('an object that moves to another group stays, whether its old group is listed %s the events', (_, play) => {
  const { store } = storeWith([item(10)], 10);
  const moved = item(12, { group: 'h' });
  play(
    () => store.replaceIndexKey('g', { items: [], resourceVersion: '13' }),
    () => [store.observe('11', A, undefined), store.observe('12', A, moved)],
  );
  expect(store.byIndex('h')).toEqual([moved]);
});

test("a group's list keeps out what a lagging watch has yet to show coming and going", () => {
  const { store } = storeWith([], 10);
  store.replaceIndexKey('g', { items: [], resourceVersion: '13' });
  store.observe('11', A, item(11));
  expect(store.get(A)).toBeUndefined();
  store.observe('14', A, item(14));
  expect(store.get(A)).toEqual(item(14));
});

test('an object that changes group is news to both, and one without a group is not kept', () => {
  const { store, changes } = storeWith([item(1)], 1);
  store.observe('2', A, item(2, { group: 'h' }));
  store.observe('3', A, item(3, { group: '' }));
  expect([changes, store.indexKeys(), store.get(A)]).toEqual([['g', 'h', 'h'], [], undefined]);
});

test('whatever mix of replies and lists it hears, it never moves backwards, and ends up agreeing with the server', () => {
  const names = ['write', 'write', 'delete', 'watch', 'reply', 'missing', 'list', 'group'];
  return holds(fc.array(fc.tuple(fc.constantFrom(...names), fc.nat()), { maxLength: 40, size: 'max' }), (actions) => {
    const { store } = storeWith([], 0);
    const history = [undefined];
    const kept = (object) => (object?.group ? object : undefined);
    const listAt = (version, fits) => ({
      items: [history[version]].filter((object) => object && fits(object)),
      resourceVersion: String(version),
    });
    const watch = () => {
      const version = Number(store.version) + 1;
      if (version < history.length)
        store.observe(String(version), (history[version] ?? history[version - 1]).metadata, history[version]);
    };
    let newest = 0;
    for (const [name, number] of actions) {
      const [current, past] = [history.at(-1), number % history.length];
      const uid = current?.metadata.uid ?? `uid-${history.length}`;
      if (name === 'write') history.push(item(history.length, { uid, group: ['g', 'h', ''][number % 3] }));
      if (name === 'delete' && current) history.push(undefined);
      if (name === 'watch') watch();
      if (name === 'reply' && history[past]) store.remember(history[past]);
      if (name === 'missing' && !current && store.get(A)) store.forget(store.get(A));
      if (name === 'list') store.replace(listAt(history.length - 1, kept));
      if (name === 'group')
        store.replaceIndexKey(
          'g',
          listAt(past, ({ group }) => group === 'g'),
        );
      const version = Number(store.get(A)?.metadata.resourceVersion ?? newest);
      expect(version).toBeGreaterThanOrEqual(newest);
      newest = version;
    }
    history.forEach(watch);
    expect(store.get(A)).toEqual(kept(history.at(-1)));
  });
});
