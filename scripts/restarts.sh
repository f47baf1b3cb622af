#!/usr/bin/env bash
# Kills and reloads a mount's processes at random moments, under pgbench and a
# churn of files, on one mount with the preloaded library and one without.
#
#   scripts/restarts.sh [KILLS [RELOADS [RESULTS]]]    by default 1000 and 200, on each mount
#
# The counts so far are appended to the file RESULTS as it goes, by default
# restarts.txt. For kills that a power cut follows: scripts/torture.sh -only restart.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/env.sh"

kills=${1:-1000} reloads=${2:-200} results=${3:-restarts.txt}
if [ $# -gt 3 ] || ! [[ $kills =~ ^(0|[1-9][0-9]*)$ && $reloads =~ ^(0|[1-9][0-9]*)$ ]]; then
	echo "usage: scripts/restarts.sh [KILLS [RELOADS [RESULTS]]], the first two whole numbers" >&2
	exit 2
fi
seed=$(od -An -N4 -tu4 /dev/urandom | tr -d ' ')
echo "seed $seed" | tee -a -- "$results"
# With CI set, a missing prerequisite is a failure and not a skip.
CI=true go -C "$TDEFS_SOURCE" test -count=1 -timeout 0 -v -run '^TestRestartSoak$' ./internal/dev/e2e \
	-args -kills "$kills" -reloads "$reloads" -restart-seed "$seed" 2>&1 | tee -a -- "$results"
