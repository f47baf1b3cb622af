#!/usr/bin/env bash
# Builds Kubernetes' own CSI programs for the tests, at the versions in
# scripts/sidecars/go.mod, and prints their directory. It builds none twice.
#
#   scripts/csi-tools.sh csi-sanity csi-provisioner csi-resizer csi-node-driver-registrar
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/env.sh"
cd "$TDEFS_SOURCE/scripts/sidecars"

bin=$TDEFS_TOOLS/csi/$(cat go.mod go.sum | sha256sum | cut -c1-12)
(umask 022 && mkdir -p "$bin")
for program; do
	package=$(grep -o "github.com/.*/cmd/$program$" go.mod) || {
		echo "csi-tools: unknown program $program" >&2
		exit 2
	}
	[ ! -e "$bin/$program" ] || continue
	# CI starts this early, in the background. A test then waits here.
	exec {lock}<"$bin"
	flock "$lock"
	if [ ! -e "$bin/$program" ]; then
		# Their speed does not matter, and that of the build does.
		CGO_ENABLED=0 GOGC=400 go build -buildvcs=false -o "$bin/.$program" -ldflags='-s -w' \
			-gcflags='all=-N -l -dwarf=false' -gcflags='std=' "$package"
		mv "$bin/.$program" "$bin/$program"
	fi
	exec {lock}<&-
done
echo "$bin"
