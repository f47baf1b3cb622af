#!/usr/bin/env bash
# Writes a one-layer container image that 'docker load' and 'ctr images import'
# read. It needs no engine, registry or base image.
#
#   pack-image.sh NAME:TAG ARCHIVE ROOT CONFIG [PROGRAM...]
#
# ROOT is the image's tree, and CONFIG the JSON of its entry point and
# environment. Each PROGRAM of this machine is first copied into ROOT, at the
# same path, with the libraries that it needs.
set -euo pipefail
[ $# -ge 4 ] || { echo "usage: $0 NAME:TAG ARCHIVE ROOT CONFIG [PROGRAM...]" >&2 && exit 2; }
name=$1 archive=$2 root=$3 config=$4
shift 4
[[ $name =~ ^[a-z0-9][a-z0-9._:/-]*:[A-Za-z0-9_][A-Za-z0-9._-]*$ ]] || { echo "pack-image: $name is not NAME:TAG" >&2 && exit 2; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if [ $# -gt 0 ]; then
	mapfile -t libraries < <(ldd "$@" | grep -oP '/\S+(?= \(0x)' | sort -u)
	for file in "$@" "${libraries[@]}"; do
		install -D "$file" "$root/$file"
	done
fi
chmod 755 "$root"
tar -c -f "$work/layer.tar" --sort=name --owner=0 --group=0 --numeric-owner -C "$root" .
digest=$(sha256sum <"$work/layer.tar")
printf '{"architecture":"%s","os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}\n' \
	"$(go env GOHOSTARCH)" "$config" "${digest%% *}" >"$work/config.json"
printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]\n' "$name" >"$work/manifest.json"
tar -c -C "$work" manifest.json config.json layer.tar >"$archive"
