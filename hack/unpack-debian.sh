#!/usr/bin/env bash
# Unpacks Debian 13 packages and their dependencies into a folder, without root and without touching apt's own state.
# Usage: unpack-debian.sh FOLDER PACKAGE...   Does nothing when they are already there.
set -euo pipefail

suite=trixie
folder=$(realpath -m "$1")
shift

fail() {
  echo "hack/unpack-debian.sh: $*" >&2
  exit 1
}

if [ "$(cat "$folder.installed" 2>/dev/null)" = "$suite $*" ]; then
  exit 0
fi

keyring=/usr/share/keyrings/debian-archive-keyring.gpg
{ command -v apt-get >/dev/null && [ -r "$keyring" ]; } || fail "fetching $* needs Debian's apt-get and archive keys"
codename=$(. /etc/os-release && echo "${VERSION_CODENAME:-}")
# shellcheck disable=SC2016 # The variables are apt's.
mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
  awk -v codename="$codename" '$1 == codename && !found++ { print $2 }')
[ -n "$mirror" ] || fail "apt's sources name no mirror for $codename"

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state"/{lists/partial,archives/partial,none}
touch "$state/status"
echo "deb [signed-by=$keyring] $mirror $suite main" >"$state/sources.list"
# The machine's apt hooks would act on the machine's own apt state, so they are turned off for this private one.
cat >"$state/apt.conf" <<CONF
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Dir::State "$state";
Dir::State::status "$state/status";
Dir::Cache "$state";
Dir::Etc::SourceList "$state/sources.list";
Dir::Etc::SourceParts "$state/none";
Dir::Etc::PreferencesParts "$state/none";
APT::Install-Recommends "false";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
Acquire::Retries "3";
CONF

echo "Unpacking $* from Debian $suite" >&2
apt-get -qq -c "$state/apt.conf" --error-on=any update >&2 || fail "could not read Debian $suite from the mirror"
apt-get -qq -c "$state/apt.conf" --yes --download-only install "$@" >&2 || fail "could not download $*"

rm -rf "$folder" "$folder.installed"
mkdir -p "$folder"
for package in "$state"/archives/*.deb; do
  dpkg-deb --extract "$package" "$folder"
done
echo "$suite $*" >"$folder.installed"
