// Preloaded into the programs of a soak. On SIGUSR2 it prints what a full collection leaves, which garbage cannot blur.
process.on('SIGUSR2', () => {
  if (!globalThis.gc) require('node:v8').setFlagsFromString('--expose-gc');
  (globalThis.gc ?? require('node:vm').runInNewContext('gc'))();

  console.error(`live bytes: ${process.memoryUsage().heapUsed}`);
});
