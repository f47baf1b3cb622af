#!/usr/bin/env bash
# Runs the crash simulator for long, on seeds that no earlier run has tried.
# It needs neither root nor FUSE.
#
#   scripts/soak.sh [STATES [FIRST_SEED]]    by default 10000000 and a random seed
#
# A failure names its seed; "scripts/soak.sh 1 SEED" replays it.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/env.sh"

states=${1:-10000000}
seed=${2:-$(od -An -N4 -tu4 /dev/urandom | tr -d ' ')}
if [ $# -gt 2 ] || ! [[ $states =~ ^[1-9][0-9]*$ && $seed =~ ^(0|[1-9][0-9]*)$ ]]; then
	echo "usage: scripts/soak.sh [STATES [FIRST_SEED]], both whole numbers" >&2
	exit 2
fi
# The live heap is tiny, so the default setting would collect garbage all the time.
GOGC=1000 go -C "$TDEFS_SOURCE" test -count=1 -timeout 0 -v -run '^TestCrashSimulator$' \
	./internal/cryptfile -args -states "$states" -seed "$seed"
