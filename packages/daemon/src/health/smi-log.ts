/** Reads the few elements that matter from the output of `nvidia-smi -q -x`. */
import { SaxesParser } from 'saxes';

export interface Gpu {
  /** Its PCI address. */
  readonly id: string;
  /** By the path below the GPU's element, such as `fabric/state`. What is absent or `N/A` is left out. */
  readonly values: Map<string, string>;
  /** nvidia-smi prints one of these errors in place of any value that it cannot read. */
  error?: 'lost' | 'needsReset';
}

export interface SmiLog {
  readonly driverVersion: string | undefined;
  readonly gpus: readonly Gpu[];
}

const ROOT = 'nvidia_smi_log';
const KEPT = new Set(['fabric', 'gpu_recovery_action', 'gpu_reset_status']);
const NO_VALUE = /^(|N\/A|Not Supported|Unknown Error|Requested functionality has been deprecated)$/i;

/**
 * It throws unless the text has one whole document. A document has thousands of elements, so a streaming parser is used:
 * a tree of them would stay in the idle daemon's memory. That parser loads no DTD and expands no entity of its own.
 */
export function parseSmiLog(output: string): SmiLog {
  // Errors about single GPUs are printed around the document.
  const [start, end] = [output.indexOf(`<${ROOT}>`), output.lastIndexOf(`</${ROOT}>`)];
  if (start < 0 || end < start) throw new Error(`it has no whole ${ROOT} element`);
  const parser = new SaxesParser({ position: false, xmlns: false });
  const [path, gpus]: [string[], Gpu[]] = [[], []];
  let driverVersion: string | undefined;
  parser.on('opentag', ({ name, attributes }) => {
    if (path.push(name) === 2 && name === 'gpu')
      gpus.push({ id: copyOf(attributes.id ?? `${gpus.length}`), values: new Map() });
  });
  parser.on('closetag', () => void path.pop());
  parser.on('text', (raw) => {
    const text = raw.trim();
    if (text === '') return;
    const gpu = path[1] === 'gpu' ? gpus.at(-1) : undefined;
    if (!gpu) {
      if (path[1] === 'driver_version' && /^\d+(\.\d+)+$/.test(text)) driverVersion = copyOf(text);
    } else if (text === 'GPU is lost') gpu.error = 'lost';
    else if (text === 'GPU requires reset') gpu.error ??= 'needsReset';
    else if (KEPT.has(path[2] ?? '') && !NO_VALUE.test(text)) gpu.values.set(path.slice(2).join('/'), copyOf(text));
  });
  parser.write(output.slice(start, end + ROOT.length + 3)).close();
  return { driverVersion, gpus };
}

/** In V8 a slice of a string keeps the whole of it alive, and that is some hundreds of kilobytes here. */
function copyOf(text: string): string {
  return Buffer.from(text).toString();
}
