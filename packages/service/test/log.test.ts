import { PassThrough } from 'node:stream';
import { expect, test } from 'vitest';
import { createLogger } from '../src/log.ts';
import { settle } from './paused-clock.ts';

function start() {
  const stream = new PassThrough();
  const read = async () => {
    let text = '';
    stream.on('data', (chunk) => (text += chunk));
    await settle();
    return text
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));
  };
  return { stream, read, log: createLogger({ verbosity: 0, loggingFormat: 'json' }, stream) };
}

test('a child logger adds its fields, and a % in a message stays text', async () => {
  const { log, read } = start();
  log.child({ domain: 'a' }).child({ node: 'b' }).info('100%s done', { source: 'imex' });
  log.debug('hidden');
  expect(await read()).toMatchObject([
    { level: 'info', message: '100%s done', domain: 'a', node: 'b', source: 'imex' },
  ]);
});

test('lines that nobody reads are dropped, and counted once somebody does', async () => {
  const { log, stream, read } = start();
  await settle();
  for (let line = 0; line < 5000; line++) log.info('x'.repeat(1000));
  await settle();
  expect(stream.writableLength).toBeLessThan(1.1 * 2 ** 20);
  const lines = await read();
  expect(lines.length - 1 + lines.at(-1).count).toBe(5000);
});
