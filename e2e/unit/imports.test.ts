import { readdirSync, readFileSync } from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';

const PACKAGES = path.resolve(import.meta.dirname, '../../packages');
const LIBRARIES = ['api', 'service', 'kube'];
/** `kube` knows nothing of NVIDIA, and the three programs never import each other. */
const MAY_IMPORT = {
  api: ['service'],
  service: [],
  kube: ['service'],
  daemon: LIBRARIES,
  controller: LIBRARIES,
  kubectl: LIBRARIES,
};

function importsIn(folder) {
  const files = readdirSync(folder, { recursive: true }).filter((file) => file.endsWith('.ts'));
  return files.flatMap((file) => {
    const source = readFileSync(path.join(folder, file), 'utf8');
    const specifiers = [
      ...source.matchAll(/^(?:(?:import|export)\b[^;']*from|import) '([^']+)'|\bimport\('([^']+)'\)/gm),
    ];
    return specifiers.map(([, fixed, dynamic]) => ({ file: path.join(folder, file), specifier: fixed ?? dynamic }));
  });
}

function workspaceOf({ file, specifier }) {
  if (!specifier.startsWith('.')) return /^@compute-domains\/([^/]+)/.exec(specifier)?.[1];
  if (specifier.endsWith('/package.json')) return undefined;
  return path.relative(PACKAGES, path.resolve(path.dirname(file), specifier)).split(path.sep)[0];
}

test('every package has its place in the order', () => {
  expect(readdirSync(PACKAGES).sort()).toEqual(Object.keys(MAY_IMPORT).sort());
});

test.each(Object.entries(MAY_IMPORT))('%s imports only from %j', (name, allowed) => {
  const imports = importsIn(path.join(PACKAGES, name, 'src'));
  expect(imports).not.toEqual([]);
  expect(imports.filter((found) => ![undefined, name, ...allowed].includes(workspaceOf(found)))).toEqual([]);
});

test.each(Object.keys(MAY_IMPORT))('%s declares every package that it imports', (name) => {
  const { dependencies } = JSON.parse(readFileSync(path.join(PACKAGES, name, 'package.json'), 'utf8'));
  const used = importsIn(path.join(PACKAGES, name, 'src'))
    .filter(({ specifier }) => !/^(\.|node:)/.test(specifier))
    .map(({ specifier }) => /^(@[^/]+\/)?[^/]+/.exec(specifier)[0]);
  expect([...new Set(used)].filter((dependency) => !(dependency in dependencies))).toEqual([]);
});
