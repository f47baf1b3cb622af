#!/usr/bin/env bash
# Builds tdefs, runs PostgreSQL on a new encrypted volume with the direct path,
# stores a secret, shows that SQL can read it and the disk does not hold it, and
# cleans up. It needs root or sudo, and installs FUSE, PostgreSQL and gcc if missing.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/env.sh"

secret=4111-1111-1111-1111

step() { printf '\n== %s\n' "$*"; }
as_postgres() { as_root runuser -u postgres -- env -i LC_ALL=C "$tdefs" preload -- "$pg/$1" "${@:2}"; }
sql() { as_postgres psql -Xq -h "$work/run" -v ON_ERROR_STOP=1 "$@"; }

# count_files prints how many files under a directory hold the secret.
count_files() { { as_root grep -rlF "$secret" "$1" || [ $? -eq 1 ]; } | wc -l; }

clean_up() {
	cd /
	if as_root test -e "$data/postmaster.pid"; then as_postgres pg_ctl -s -D "$data" -m fast stop; fi
	if mountpoint -q "$mnt"; then
		# PostgreSQL's last processes can outlive pg_ctl by a moment.
		for _ in $(seq 100); do
			as_root "$tdefs" unmount "$mnt" 2>/dev/null && break
			sleep 0.1
		done
		! mountpoint -q "$mnt" || as_root "$tdefs" unmount "$mnt"
	fi
	# tdefs made the bare mount point immutable, where the file system can.
	as_root chattr -i "$mnt" 2>/dev/null || true
	as_root rm -rf "$work"
}

"$TDEFS_SOURCE/scripts/setup.sh" demo
pg=$(printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | tail -n 1)
pg=${pg%/initdb}

work=$(mktemp -d /tmp/tdefs-demo.XXXXXX)
tdefs=$work/tdefs store=$work/store mnt=$work/mnt data=$work/mnt/pgdata
trap clean_up EXIT
chmod 755 "$work"
cd "$work"

step 'Building tdefs'
(umask 022 && "$TDEFS_SOURCE/scripts/build.sh" "$work" tdefs libtdefs.so)

step 'Creating and mounting an encrypted volume'
(umask 077 && head -c 32 /dev/urandom >key)
mkdir "$mnt"
as_root "$tdefs" init --key-file key --owner postgres:postgres "$store"
as_root "$tdefs" mount --preload --key-file key "$store" "$mnt"

step 'Starting an unmodified PostgreSQL on it'
as_root install -d -o postgres -m 700 "$work/run"
as_postgres initdb -k -A peer -D "$data" >/dev/null
as_postgres pg_ctl -s -t 300 -D "$data" -l "$data/server.log" -o "-c listen_addresses= -k $work/run" start
sql -Atc 'SELECT version()'

step 'Storing a secret and reading it through SQL'
sql -P pager=off -c "CREATE TABLE cards AS SELECT 'Ada' AS holder, '$secret' AS number" -c CHECKPOINT -c 'TABLE cards'

step 'Asking how much PostgreSQL encrypted by itself, on the direct path'
as_root "$tdefs" status --quick "$mnt"

step 'Looking for it in the files'
table=pgdata/$(sql -Atc "SELECT pg_relation_filepath('cards')")
echo "The end of $table through the mount:"
as_root od -A d -t x1z -j 8160 -N 32 "$mnt/$table"
echo 'The same bytes on the disk:'
as_root od -A d -t x1z -j $((8192 + 8160)) -N 32 "$store/data/$table"
as_postgres pg_ctl -s -t 300 -D "$data" -m fast stop
through_mount=$(count_files "$mnt")
on_disk=$(count_files "$store")
echo "Files that hold the secret through the mount: $through_mount"
echo "Files that hold the secret on the disk: $on_disk"
[ "$through_mount" -gt 0 ] && [ "$on_disk" -eq 0 ] || { echo 'demo: FAILED' >&2 && exit 1; }

step "Cleaning up $work"
