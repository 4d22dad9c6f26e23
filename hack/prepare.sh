#!/bin/sh
# Builds the bundles for `npm pack` and for an install from git, with whichever Node runs npm.
set -e

# npm passes --global on to the install inside its clone, which then gets no dependencies and is linked into the
# prefix. Fetching them here would end in a link to the deleted clone, reported as a success.
if [ ! -d node_modules/esbuild ]; then
  echo "compute-domains: the build tools are missing. In a checkout, run 'npm ci'. To install from git with" \
    "--global, run 'npm pack <git URL>' and install the file that it writes." >&2
  exit 1
fi

# Node 20 cannot run TypeScript.
esbuild hack/bundle.mts --format=esm --log-level=warning --outfile=.build/bundle.mjs
node .build/bundle.mjs
