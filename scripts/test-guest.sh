#!/usr/bin/env bash
# Runs the tests that need a real boot, in a Debian guest under qemu. It needs
# root, and takes too long for CI.
#
#   scripts/test-guest.sh [--kernel 6.1|6.12] [--out DIR] [SCENARIO...]
#   scripts/test-guest.sh --list
#
# By default: every scenario on both kernels, with results in .cache/guest.
# DIR/summary gains a line as each scenario ends; DIR/KERNEL holds each one's
# log, console, journal and output. A scenario is a Go test named TestGuestNAME,
# in a file with the build tag "guest". On a busy host, TDEFS_GUEST_CPUS=1 is
# faster than two processors that wait for each other.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/env.sh"

usage() {
	echo "test-guest: $1" >&2
	echo "usage: $0 [--list] [--kernel 6.1|6.12] [--out DIR] [SCENARIO...]" >&2
	exit 2
}

declare -A package
while IFS=: read -r file scenario; do
	package[$scenario]=$(dirname "$file")
done < <(cd "$TDEFS_SOURCE" && grep -rl --include='*_test.go' '^//go:build guest' . | xargs grep -HoP '^func TestGuest\K\w+')
mapfile -t all < <(printf '%s\n' "${!package[@]}" | sort)

kernels=(6.1 6.12) out=$TDEFS_SOURCE/.cache/guest scenarios=()
while [ $# -gt 0 ]; do
	case $1 in
	--list) printf '%s\n' "${all[@]}" && exit ;;
	--kernel)
		[[ ${2:-} =~ ^6\.12?$ ]] || usage "--kernel is 6.1 or 6.12"
		kernels=("$2") && shift
		;;
	--out)
		[ -n "${2:-}" ] || usage "--out needs a value"
		out=$(realpath -m -- "$2") && shift
		;;
	*)
		[ -n "${package[${1:-.}]:-}" ] || usage "unknown scenario $1: expected one of ${all[*]}"
		scenarios+=("$1")
		;;
	esac
	shift
done
[ ${#scenarios[@]} -gt 0 ] || scenarios=("${all[@]}")

cd "$TDEFS_SOURCE"
scripts/guest-root.sh
status=0
for kernel in "${kernels[@]}"; do
	mkdir -p "$out/$kernel"
	for scenario in "${scenarios[@]}"; do
		began=$SECONDS result=passed
		# CI turns a missing prerequisite from a skip into a failure.
		CI=true TDEFS_GUEST_KERNEL=$kernel TDEFS_GUEST_RESULTS=$out \
			go test -tags guest -count=1 -timeout 0 -v -run "^TestGuest$scenario\$" "${package[$scenario]}" 2>&1 |
			tee "$out/$kernel/$scenario.log" || result=FAILED status=1
		echo "$(date -u +%FT%TZ) Linux $kernel $scenario $result in $((SECONDS - began)) s" | tee -a "$out/summary"
	done
done
exit $status
