/** Bundles the executables. Run it from the repository's root. */
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdir, rename, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { build, type Plugin } from 'esbuild';

interface Executable {
  readonly entry: string;
  /** Starts the bundle from a code cache. */
  readonly launcher?: string;
  readonly outfile: string;
  readonly nodeFlags: readonly string[];
}

const EXECUTABLES: readonly Executable[] = [
  // A small young generation and one helper thread save memory. Any other V8 flag would make Node 24 reject the compiled
  // code that it carries for its own modules, so `footprint.ts` sets the rest after the start. A start-up snapshot cannot
  // hold `node:http2`.
  {
    entry: 'packages/daemon/src/main.ts',
    launcher: 'packages/daemon/src/launcher.ts',
    outfile: 'dist/compute-domain-daemon',
    nodeFlags: ['--max-semi-space-size=1', '--v8-pool-size=1'],
  },
  // By default V8 lets garbage grow to several times the live heap, which doubles the peak at 5,000 nodes, so heap
  // growth is capped. Each of V8's helper threads also keeps the memory that the optimising compiler once needed
  // there, so the controller gets one thread in place of four.
  {
    entry: 'packages/controller/src/main.ts',
    outfile: 'dist/compute-domain-controller',
    nodeFlags: ['--max-semi-space-size=8', '--heap-growing-percent=25', '--v8-pool-size=1'],
  },
  { entry: 'packages/kubectl/src/main.ts', outfile: 'dist/kubectl-computedomain', nodeFlags: [] },
];

/**
 * KubeConfig imports these modules for its generated API classes. The programs never use those, so stubs replace them.
 */
const UNUSED: Readonly<Record<string, string>> = {
  undici: 'export const Agent = undefined, ProxyAgent = undefined;',
  socks: 'export const SocksClient = undefined;',
  './gen/index.js': 'export const createConfiguration = undefined, ServerConfiguration = undefined;',
  './middleware.js': 'export const setHeaderMiddleware = undefined;',
};

/** Rarely needed and costly to load: these load on first use. */
const DEFERRED: Readonly<Record<string, string>> = {
  'socks-proxy-agent':
    'export function SocksProxyAgent(...args) { return new (require("socks-proxy-agent").SocksProxyAgent)(...args); }',
  'jsonpath-plus': 'export function JSONPath(...args) { return require("jsonpath-plus").JSONPath(...args); }',
  './oidc_auth.js': `export class OpenIDConnectAuth {
    get real() { return this.loaded ??= new (require("./oidc_auth.js").OpenIDConnectAuth)(); }
    isAuthProvider(user) { return user.authProvider?.name === "oidc"; }
    applyAuthentication(...args) { return this.real.applyAuthentication(...args); }
  }`,
};

/**
 * Replaces prom-client's index, which would also load its cluster support, push gateway, default metrics and
 * OpenTelemetry.
 */
const PROM_CLIENT = ['Counter', 'Gauge', 'Histogram', 'Registry']
  .map((name) => `export { default as ${name} } from "prom-client/lib/${name.toLowerCase()}.js";`)
  .join('\n');

const slimImports: Plugin = {
  name: 'slim-imports',
  setup(bundler): void {
    const replacements: Readonly<Record<string, string>> = { ...UNUSED, ...DEFERRED, 'prom-client': PROM_CLIENT };
    bundler.onResolve({ filter: /./, namespace: 'file' }, ({ path: request, importer, resolveDir }) =>
      importer.includes(path.join('@kubernetes', 'client-node')) && request in replacements
        ? { path: request, namespace: 'slim', pluginData: resolveDir }
        : undefined,
    );
    bundler.onResolve({ filter: /^prom-client$/ }, ({ path: request, resolveDir }) => ({
      path: request,
      namespace: 'slim',
      pluginData: resolveDir,
    }));
    bundler.onLoad({ filter: /./, namespace: 'slim' }, ({ path: request, pluginData }) => ({
      contents: replacements[request],
      resolveDir: pluginData,
    }));
  },
};

async function bundle(entry: string, define: Readonly<Record<string, string>> = {}): Promise<string> {
  const { outputFiles } = await build({
    entryPoints: [entry],
    bundle: true,
    platform: 'node',
    target: 'node20',
    format: 'cjs',
    // V8 keeps the source in memory, so a smaller bundle is a smaller process. One character outside ASCII, even in a
    // regular expression, can double that cost.
    minify: true,
    // In any other environment winston loads a library of colours for its own debug output.
    define: { 'process.env.NODE_ENV': '"production"', ...define },
    // Code that a launcher runs has `require`, but no `import()`.
    supported: { 'dynamic-import': false },
    legalComments: 'eof',
    plugins: [slimImports],
    write: false,
  });
  return outputFiles.map(({ text }) => text).join('');
}

function withLauncher(launcher: string, program: string): Promise<string> {
  const source = `(function (require) {${program}\n})`;
  const hash = createHash('sha256').update(source).digest('hex');
  return bundle(launcher, { BUNDLE: JSON.stringify(source), BUNDLE_HASH: JSON.stringify(hash) });
}

for (const { entry, launcher, outfile, nodeFlags } of EXECUTABLES) {
  const program = await bundle(entry);
  const shebang = nodeFlags.length > 0 ? `#!/usr/bin/env -S node ${nodeFlags.join(' ')}` : '#!/usr/bin/env node';
  // The bundle is renamed into place, so that a program that is starting never reads half a file.
  const partial = `${outfile}.${process.pid}`;
  await mkdir(path.dirname(outfile), { recursive: true });
  await writeFile(partial, `${shebang}\n${launcher ? await withLauncher(launcher, program) : program}`, {
    mode: 0o755,
  });
  await rename(partial, outfile);
  if (launcher) execFileSync(process.execPath, [...nodeFlags, outfile, '--write-code-cache']);
}
