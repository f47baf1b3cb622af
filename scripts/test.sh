#!/usr/bin/env bash
# Installs what the tests need and runs them. Run as root: many tests mount
# file systems and start servers, and skip without it.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/env.sh"
cd "$TDEFS_SOURCE"

scripts/setup.sh
go test -count=1 -timeout 30m ./...
