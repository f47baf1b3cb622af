#!/usr/bin/env bash
# Follows the Patroni recipe of docs/production.md on two nodes, and times the
# failover after the leader loses its mount. It needs root, and installs Debian's
# Patroni and etcd, which starts their services where systemd runs.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/env.sh"
cd "$TDEFS_SOURCE"

scripts/setup.sh
DEBIAN_FRONTEND=noninteractive apt-get install -qq -y -o DPkg::Lock::Timeout=300 --no-install-recommends \
	patroni python3-etcd etcd-server >/dev/null
CI=true go test -tags patroni -count=1 -v -run '^TestPatroni$' ./packaging
