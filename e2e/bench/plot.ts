import { type Figure, formatNumber, type Results } from './results.ts';

const PANELS = [
  {
    title: "From a pod's creation to its container (s)",
    pattern: /^(New domain|Replacement|Hand-over): the pod's container starts /,
  },
  { title: 'Until the last pod of a Job runs (s)', pattern: /^(Job of \d+), driver-managed: the last pod/ },
  { title: 'Release to Ready (s), cliques × daemons', pattern: /^Release to Ready, (\d+ × \d+) \(/ },
  { title: 'Clique writes per node', pattern: /^Clique writes per node, (\d+ × \d+)$/ },
  { title: 'API server CPU (s)', pattern: /^API server CPU, (\d+ × \d+) \(/ },
  {
    title: 'A clique change shows in the status (ms), nodes',
    pattern: /^A clique change shows in the status, (18|2,016|5,040) /,
  },
];
const COLOURS = { ours: '#2166ac', incumbent: '#b8b8b8' } as const;
const [PANEL_WIDTH, PANEL_HEIGHT, LABEL_WIDTH, BAR_WIDTH, BAR_HEIGHT, TOP] = [430, 175, 90, 270, 16, 40];

/** Bars for the medians and lines for the ranges, as a self-contained SVG. */
export function plot(results: Results): string {
  const legend = Object.entries(COLOURS).map(
    ([name, colour], position) =>
      `<rect x="${20 + position * 80}" y="14" width="12" height="12" fill="${colour}"/><text x="${37 + position * 80}" y="25">${name}</text>`,
  );
  const measured = PANELS.filter(({ pattern }) => Object.keys(results).some((measure) => pattern.test(measure)));
  const panels = measured.map(({ title, pattern }, position) => {
    const origin = `${20 + (position % 2) * PANEL_WIDTH} ${TOP + Math.floor(position / 2) * PANEL_HEIGHT}`;
    return `<g transform="translate(${origin})"><text y="16" font-weight="bold">${title}</text>\n${panel(results, pattern)}</g>`;
  });
  const size = `width="${2 * PANEL_WIDTH + 20}" height="${Math.ceil(measured.length / 2) * PANEL_HEIGHT + TOP}"`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="13" fill="#222">`,
    '<title>Benchmark results: medians and ranges; shorter is better</title>',
    `<rect ${size} fill="#fff"/>`,
    ...legend,
    '<text x="220" y="25" fill="#666">Medians, with a line for the range. Shorter is better.</text>',
    ...panels,
    '</svg>\n',
  ].join('\n');
}

function panel(results: Results, pattern: RegExp): string {
  const groups = Object.entries(results).flatMap(([measure, figures]) => {
    const label = pattern.exec(measure)?.[1];
    return label ? [{ label, ...figures }] : [];
  });
  const longest = Math.max(...groups.flatMap(({ ours, incumbent }) => [ours?.max ?? 0, incumbent?.max ?? 0]));
  const x = (value: number): number => Math.round(LABEL_WIDTH + (value / longest) * BAR_WIDTH);
  const bar = (figure: Figure | undefined, y: number, colour: string): string =>
    figure
      ? `<rect x="${LABEL_WIDTH}" y="${y}" width="${Math.max(1, x(figure.median) - LABEL_WIDTH)}" height="${BAR_HEIGHT}" fill="${colour}"/>` +
        `<path d="M${x(figure.min)} ${y + BAR_HEIGHT / 2}H${x(figure.max)}" stroke="#222"/>` +
        `<text x="${x(figure.max) + 6}" y="${y + 13}">${formatNumber(figure.median)}</text>`
      : '';
  return groups
    .map(({ label, ours, incumbent }, position) => {
      const y = 30 + position * 44;
      return `<text y="${y + 21}">${label}</text>${bar(ours, y, COLOURS.ours)}${bar(incumbent, y + BAR_HEIGHT + 2, COLOURS.incumbent)}`;
    })
    .join('\n');
}
