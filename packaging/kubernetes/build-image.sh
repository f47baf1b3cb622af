#!/usr/bin/env bash
# Builds the driver's image from this checkout, for this machine's processor.
#
#   build-image.sh [--from DIR] NAME:TAG ARCHIVE
#
# --from takes the programs that scripts/build.sh has written to DIR. mkfs.xfs,
# the CA certificates and a shell for maintenance come from this machine, which
# should run Debian 12 or Ubuntu: a newer mkfs.xfs may need a newer kernel on the nodes.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/../../scripts/env.sh"

from=
[ "${1:-}" != --from ] || { from=${2:-} && shift 2; } || true
[ $# = 2 ] || { echo "usage: $0 [--from DIR] NAME:TAG ARCHIVE" >&2 && exit 2; }
programs=()
for program in mkfs.xfs bash cat cp ls tar; do
	programs+=("$(type -P "$program")") || { echo "build-image: $program is missing; mkfs.xfs is in xfsprogs" >&2 && exit 1; }
done

umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
[ -n "$from" ] || "$TDEFS_SOURCE/scripts/build.sh" "${from:=$work/build}"
root=$work/root
install -D -t "$root/usr/bin" "$from/tdefs" "$from/tdefs-csi"
install -D -m 644 -t "$root/usr/lib/tdefs" "$from"/libtdefs*.so
install -D -m 644 -t "$root/etc/ssl/certs" /etc/ssl/certs/ca-certificates.crt
install -D -m 644 -t "$root/usr/share/doc/tdefs" "$TDEFS_SOURCE/LICENSE"
mkdir -p "$root/bin"
ln -s "$(type -P bash)" "$root/bin/sh"
echo 'root:x:0:0::/:/bin/sh' >"$root/etc/passwd"
"$TDEFS_SOURCE/packaging/kubernetes/pack-image.sh" "$1" "$2" "$root" \
	'{"Entrypoint":["/usr/bin/tdefs-csi"],"Env":["PATH=/usr/sbin:/usr/bin:/sbin:/bin"]}' "${programs[@]}"
