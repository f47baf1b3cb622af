#!/usr/bin/env bash
# Writes the guest's images, as there is no registry: images.sh PROGRAMS OUT.
# PROGRAMS holds tdefs, tdefs-csi and the library.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/../../../../scripts/env.sh"
cd "$TDEFS_SOURCE"
programs=$1 out=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out/images" "$work"/{pause,postgres}
pack=packaging/kubernetes/pack-image.sh
image_of() { grep -oP "$1: \K.*" charts/tdefs-csi/values.yaml; }

packaging/kubernetes/build-image.sh --from "$programs" "$(image_of ^image)" "$out/images/driver.tar"
cp -r "$programs" "$work/next"
echo next >>"$work/next/tdefs"
packaging/kubernetes/build-image.sh --from "$work/next" localhost/tdefs-csi:next "$out/images/next.tar"

for sidecar in provisioner:csi-provisioner resizer:csi-resizer registrar:csi-node-driver-registrar; do
	name=${sidecar%:*} program=${sidecar#*:}
	install -D -t "$work/$name" "$(scripts/csi-tools.sh "$program")/$program"
	$pack "$(image_of " $name")" "$out/images/$name.tar" "$work/$name" "{\"Entrypoint\":[\"/$program\"]}"
done
$pack localhost/pause:1 "$out/images/pause.tar" "$work/pause" \
	'{"Entrypoint":["/bin/bash","-c","trap exit TERM; /bin/sleep infinity & wait"]}' /bin/bash /bin/sleep

# Debian's PostgreSQL 15, with an entry point like the official image's.
pg=/usr/lib/postgresql/15 root=$work/postgres
cp -rL --parents /usr/share/postgresql/15/{*.*,timezonesets,tsearch_data,extension/plpgsql*} /usr/share/zoneinfo/UTC "$root"
install -D internal/docker/enginetest/testdata/entrypoint.sh "$root/entrypoint.sh"
install -d -m 1777 "$root"/{tmp,var/run/postgresql}
install -D -m 644 <(echo 'postgres:x:999:999::/tmp:/bin/sh') "$root/etc/passwd"
mapfile -t needed < <(ldd "$programs/libtdefs.so" | grep -oP '=> \K\S+')
$pack docker.io/library/postgres:15 "$out/images/postgres.tar" "$root" \
	"{\"Entrypoint\":[\"/entrypoint.sh\"],\"Cmd\":[\"postgres\"],\"Env\":[\"PATH=$pg/bin:/usr/bin:/bin\"]}" \
	/bin/{sh,cat,chmod,dd,mkdir,sleep} /usr/bin/{id,locale} $pg/bin/{postgres,initdb,psql,pgbench,pg_basebackup} $pg/lib/{plpgsql,dict_snowball}.so \
	"${needed[@]}"
