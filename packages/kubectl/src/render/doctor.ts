import { countOf } from '@compute-domains/api/text';
import type { Check, Diagnosis } from '../documents.ts';
import { hanging, padded, paragraphs } from './layout.ts';
import { drawNextStep } from './parts.ts';
import type { Style, Tone } from './style.ts';

const TONES: Readonly<Record<Check['result'], Tone>> = { Pass: 'good', Warn: 'warn', Fail: 'bad', Unknown: 'faint' };

export function drawDiagnosis({ checks }: Diagnosis, style: Style): string[] {
  const resultWidth = Math.max(...checks.map(({ result }) => result.length)) + 2;
  const nameWidth = Math.max(...checks.map(({ name }) => name.length)) + 2;
  const lines = checks.flatMap(({ name, result, message, nextStep }) => [
    ...hanging(padded(style.paint(TONES[result], result), resultWidth) + padded(name, nameWidth), message, style.width),
    ...(nextStep ? drawNextStep(nextStep, ' '.repeat(resultWidth + nameWidth), style) : []),
  ]);
  const count = (wanted: Check['result']): number => checks.filter(({ result }) => result === wanted).length;
  const tally = [
    count('Fail') > 0 ? `${countOf(count('Fail'), 'check')} failed` : 'No check failed',
    ...(count('Warn') > 0 ? [countOf(count('Warn'), 'warning')] : []),
    ...(count('Unknown') > 0 ? [`${count('Unknown')} could not be made`] : []),
  ];
  return paragraphs(lines, [`${tally.join('; ')}.`]);
}
