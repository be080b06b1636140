#!/usr/bin/env bash
# unpack-arm64-packages.sh FOLDER PACKAGE...
# Unpacks the arm64 builds of Debian packages into a folder. It needs no root, and changes nothing of the system's.
set -euo pipefail

folder=$1
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/lists/partial" "$folder"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "APT::Sandbox::User=$(id -un)"
  -o "Dir::State::Lists=$scratch/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$scratch/cache")

# A source that has nothing for arm64 fails this, though the others may have the packages.
"${apt[@]}" update || true
(cd "$scratch" && "${apt[@]}" download "$@")
for package in "$scratch"/*.deb; do dpkg-deb --extract "$package" "$folder"; done
