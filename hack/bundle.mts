/** Bundles the executables. Run it from the repository's root. */
import { mkdir, rename, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { build, type Plugin } from 'esbuild';

interface Executable {
  readonly entry: string;
  readonly outfile: string;
  readonly nodeFlags: readonly string[];
}

const EXECUTABLES: readonly Executable[] = [
  // One runs on every GPU node and mostly waits, so it trades the compilers for memory. --lite-mode would do the
  // same, but makes Node 20 print a warning.
  {
    entry: 'packages/daemon/src/main.ts',
    outfile: 'dist/compute-domain-daemon',
    nodeFlags: ['--max-opt=0', '--single-threaded', '--max-semi-space-size=1', '--expose-gc'],
  },
  // By default V8 lets garbage grow to several times the live heap, which doubles the peak at 5,000 nodes. And malloc
  // keeps what the optimising compiler once needed on each helper thread, so four of them creep up for a long time.
  {
    entry: 'packages/controller/src/main.ts',
    outfile: 'dist/compute-domain-controller',
    nodeFlags: ['--max-semi-space-size=8', '--heap-growing-percent=25', '--v8-pool-size=1'],
  },
  { entry: 'packages/kubectl/src/main.ts', outfile: 'dist/kubectl-computedomain', nodeFlags: [] },
];

/** KubeConfig imports these for its generated API classes, which the programs never make. */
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

/** The package's index also loads its cluster support, push gateway, default metrics and OpenTelemetry. */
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

for (const { entry, outfile, nodeFlags } of EXECUTABLES) {
  const { outputFiles } = await build({
    entryPoints: [entry],
    bundle: true,
    platform: 'node',
    target: 'node20',
    format: 'cjs',
    // V8 keeps the source in memory, at two bytes a character unless all of it, regular expressions too, is ASCII.
    minify: true,
    legalComments: 'eof',
    banner: { js: nodeFlags.length > 0 ? `#!/usr/bin/env -S node ${nodeFlags.join(' ')}` : '#!/usr/bin/env node' },
    plugins: [slimImports],
    write: false,
  });
  // By rename, so that a program that is starting never reads half a file.
  const partial = `${outfile}.${process.pid}`;
  await mkdir(path.dirname(outfile), { recursive: true });
  await writeFile(partial, outputFiles.map(({ text }) => text).join(''), { mode: 0o755 });
  await rename(partial, outfile);
}
