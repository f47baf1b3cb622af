#!/usr/bin/env bash
# Runs golangci-lint on the given packages, or on all code. With none given,
# it also runs cppcheck on the C.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/env.sh"
cd "$TDEFS_SOURCE"

# The cache holds absolute paths. Shared between checkouts, it reports findings
# in files of another one, so each checkout has its own.
export GOLANGCI_LINT_CACHE=$TDEFS_SOURCE/.cache/lint
PATH=$TDEFS_TOOLS/golangci-lint/bin:$PATH
golangci-lint run --allow-parallel-runners "$@"

[ $# -eq 0 ] || exit 0
for arch in __x86_64__ __aarch64__; do
	cppcheck --quiet --error-exitcode=1 --enable=warning,style,performance,portability --inline-suppr --std=c11 \
		-D_GNU_SOURCE -D__GLIBC__ -D"$arch" '-D__has_attribute(x)=1' preload/src preload/test
done
