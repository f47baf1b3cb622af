#!/usr/bin/env bash
# Runs golangci-lint on the given packages, or on all code.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/env.sh"
cd "$TDEFS_SOURCE"

# The cache holds absolute paths. Shared between checkouts, it reports findings
# in files of another one, so each checkout has its own.
export GOLANGCI_LINT_CACHE=$TDEFS_SOURCE/.cache/lint
PATH=$TDEFS_TOOLS/golangci-lint/bin:$PATH
golangci-lint run --allow-parallel-runners "$@"
