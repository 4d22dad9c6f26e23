// Preloaded into a program under test. It notes each connection that the program tries in the file that CONNECT_LOG
// names, and fails it unsent, so that even a program that wrongly falls back to a default address reaches nothing.
const { appendFileSync } = require('node:fs');
const { Socket } = require('node:net');

Socket.prototype.connect = function connect(...args) {
  const [{ host, port, path }] = args.flat();
  appendFileSync(process.env.CONNECT_LOG, `${path || `${host}:${port}`}\n`);
  process.nextTick(() => this.destroy(new Error('this test allows no connection')));
  return this;
};
