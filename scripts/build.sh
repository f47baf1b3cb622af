#!/usr/bin/env bash
# Builds tdefs, the Kubernetes driver and the library for the direct path.
#
#   scripts/build.sh DIR [PART...]
#
# The parts are tdefs, tdefs-csi, libtdefs.so and libtdefs-musl.so. By default it
# builds all of them, the last only if musl-gcc is installed. GOARCH=arm64 or amd64 builds
# for that architecture, with Debian's cross compiler. TDEFS_VERSION sets the version.
set -euo pipefail
dir=${1:?usage: scripts/build.sh DIR [PART...]}
shift
source=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p -- "$dir"
dir=$(cd -- "$dir" && pwd)

arch=$(go env GOARCH)
cc=${CC:-cc}
parts=(tdefs tdefs-csi libtdefs.so)
if [ "$arch" != "$(go env GOHOSTARCH)" ]; then
	declare -A triple=([amd64]=x86_64 [arm64]=aarch64)
	cc=${CC:-${triple[$arch]:-$arch}-linux-gnu-gcc}
elif command -v musl-gcc >/dev/null; then
	parts+=(libtdefs-musl.so)
fi
[ $# -eq 0 ] || parts=("$@")

flags=()
if [ -n "${TDEFS_VERSION:-}" ]; then
	flags=(-trimpath -ldflags "-s -w -X github.com/tdefs/tdefs/internal/cli.version=$TDEFS_VERSION")
fi

for part in "${parts[@]}"; do
	case $part in
	tdefs) CGO_ENABLED=0 go -C "$source" build "${flags[@]}" -o "$dir/tdefs" . ;;
	tdefs-csi) CGO_ENABLED=0 go -C "$source" build "${flags[@]}" -o "$dir/tdefs-csi" ./cmd/tdefs-csi ;;
	libtdefs.so) CC=$cc "$source/preload/build.sh" "$dir/$part" ;;
	libtdefs-musl.so) CC=musl-gcc "$source/preload/build.sh" "$dir/$part" ;;
	*)
		echo "build: unknown part $part" >&2
		exit 2
		;;
	esac
done
