# shellcheck shell=bash
# Settings that the scripts share. Source it; do not run it.

TDEFS_SOURCE=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Programs that Debian lacks live in $TDEFS_TOOLS/PROGRAM/bin.
TDEFS_TOOLS=${TDEFS_TOOLS:-/var/cache/tdefs-test}
# Go finds its caches through HOME, which a service manager may leave unset.
HOME=${HOME:-$(getent passwd "$(id -u)" | cut -d: -f6)}
PATH=${PATH:-/usr/bin:/bin}:/usr/local/go/bin:/usr/local/bin:/usr/sbin:/sbin
export TDEFS_SOURCE TDEFS_TOOLS HOME PATH

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}
