import path from 'node:path';

export const ROOT: string = path.resolve(import.meta.dirname, '..');
export const CHART: string = path.join(ROOT, 'charts/compute-domains');
