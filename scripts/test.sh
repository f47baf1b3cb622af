#!/usr/bin/env bash
# Installs what the tests need and runs them. Run as root: many tests mount
# file systems and start servers, and skip without it. Arguments go to go test.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/env.sh"
cd "$TDEFS_SOURCE"

scripts/setup.sh
# Most tests wait for a disk, a server or a timer, so more run at once than there
# are processors. The slowest packages start first, so that none runs alone at the end.
go test -count=1 -timeout 30m -p $((2 * $(nproc) + 1)) "$@" ./internal/dev/... ./packaging/... ./...
