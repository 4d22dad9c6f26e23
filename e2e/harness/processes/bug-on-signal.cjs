// Preloaded into a program under test, to act out a bug in it. On SIGUSR2 it throws from a timer or, with BUG=reject,
// rejects a promise that nothing awaits.
process.on('SIGUSR2', () => {
  const bug = new Error('a planted bug');
  if (process.env.BUG === 'reject') {
    void Promise.reject(bug);
  } else {
    setTimeout(() => {
      throw bug;
    });
  }
});
