// Preloaded into the programs of a soak. On SIGUSR2 it prints what a full collection leaves, which garbage cannot blur.
process.on('SIGUSR2', () => {
  const v8 = require('node:v8');
  if (!globalThis.gc) v8.setFlagsFromString('--expose-gc');
  (globalThis.gc ?? require('node:vm').runInNewContext('gc'))();

  const bytes = process.memoryUsage().heapUsed;
  console.error(`live heap: ${bytes} bytes, ${v8.queryObjects(Object, { format: 'count' })} objects`);
});
