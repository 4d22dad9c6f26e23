import * as v from 'valibot';
import { median } from '../harness/statistics.ts';

const figureSchema = v.object({ median: v.number(), min: v.number(), max: v.number(), samples: v.array(v.number()) });
export type Figure = v.InferOutput<typeof figureSchema>;

/** By measure. The ratio is that of the medians, ours to the incumbent's. */
export const resultsSchema = v.record(
  v.string(),
  v.object({
    ours: v.optional(figureSchema),
    incumbent: v.optional(figureSchema),
    ratio: v.optional(v.nullable(v.number())),
  }),
);
export type Results = v.InferOutput<typeof resultsSchema>;

export function addSample(results: Results, measure: string, contender: 'ours' | 'incumbent', value: number): void {
  const samples = [...(results[measure]?.[contender]?.samples ?? []), value];
  const figure = { median: median(samples), min: Math.min(...samples), max: Math.max(...samples), samples };
  const figures: Results[string] = { ...results[measure], [contender]: figure };
  const { ours, incumbent } = figures;
  results[measure] = { ours, incumbent, ratio: ours && incumbent && ours.median / incumbent.median };
}

export function formatNumber(value: number): string {
  return value.toLocaleString(
    'en',
    value < 100 ? { maximumSignificantDigits: value < 1 ? 2 : 3 } : { maximumFractionDigits: 0 },
  );
}

export function markdownTable(results: Results): string {
  const cell = (figure: Figure | undefined): string =>
    figure ? `${formatNumber(figure.median)} (${formatNumber(figure.min)} to ${formatNumber(figure.max)})` : '';
  const rows = Object.entries(results).map(([measure, { ours, incumbent, ratio }]) => [
    measure,
    cell(ours),
    cell(incumbent),
    ratio ? `${formatNumber(ratio)}×` : '',
  ]);
  return [['Measure', 'Ours: median (range)', 'Incumbent', 'Ratio'], ['---', '---', '---', '---'], ...rows]
    .map((row) => `| ${row.join(' | ')} |`)
    .join('\n');
}
