import type { Finding } from '../analyzers/analyzer.ts';
import type { Check } from '../documents.ts';

/** A check that the user's permissions do not allow is Unknown, and does not fail. */
export type Outcome = readonly [
  result: Check['result'],
  message: Finding['message'],
  nextStep?: Finding['nextStep'],
  command?: Finding['command'],
];
