/** Bundles the executables. Run it from the repository's root. */
import { existsSync } from 'node:fs';
import { mkdir, rename, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { build, type Plugin } from 'esbuild';

interface Executable {
  readonly entry: string;
  readonly outfile: string;
  readonly nodeFlags: readonly string[];
}

const EXECUTABLES: readonly Executable[] = [
  // One runs on every GPU node and mostly waits, so it trades the optimising compiler for memory.
  {
    entry: 'packages/daemon/src/main.ts',
    outfile: 'dist/compute-domain-daemon',
    nodeFlags: ['--max-lazy', '--max-opt=0', '--max-semi-space-size=1'],
  },
  {
    entry: 'packages/controller/src/main.ts',
    outfile: 'dist/compute-domain-controller',
    nodeFlags: ['--max-semi-space-size=4'],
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

const slimKubeConfig: Plugin = {
  name: 'slim-kubeconfig',
  setup(bundler): void {
    const replacements = { ...UNUSED, ...DEFERRED };
    bundler.onResolve({ filter: /./, namespace: 'file' }, ({ path: request, importer, resolveDir }) =>
      importer.includes(path.join('@kubernetes', 'client-node')) && request in replacements
        ? { path: request, namespace: 'slim', pluginData: resolveDir }
        : undefined,
    );
    bundler.onLoad({ filter: /./, namespace: 'slim' }, ({ path: request, pluginData }) => ({
      contents: replacements[request],
      resolveDir: pluginData,
    }));
  },
};

for (const { entry, outfile, nodeFlags } of EXECUTABLES) {
  if (!existsSync(entry)) continue;
  const { outputFiles } = await build({
    entryPoints: [entry],
    bundle: true,
    platform: 'node',
    target: 'node20',
    format: 'cjs',
    // V8 keeps the source in memory, at two bytes a character unless all of it is ASCII.
    minifyWhitespace: true,
    minifySyntax: true,
    legalComments: 'eof',
    banner: { js: nodeFlags.length > 0 ? `#!/usr/bin/env -S node ${nodeFlags.join(' ')}` : '#!/usr/bin/env node' },
    plugins: [slimKubeConfig],
    write: false,
  });
  // By rename, so that a program that is starting never reads half a file.
  const partial = `${outfile}.${process.pid}`;
  await mkdir(path.dirname(outfile), { recursive: true });
  await writeFile(partial, outputFiles.map(({ text }) => text).join(''), { mode: 0o755 });
  await rename(partial, outfile);
}
