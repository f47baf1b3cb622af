#!/bin/sh
# Treats the volume as the official postgres image's entry point does.
set -eu
[ "$1" = postgres ] || exec "$@"
if [ "$(id -u)" = 0 ]; then
	mkdir -p "$PGDATA"
	chmod 00700 "$PGDATA"
	find "$PGDATA" ! -user postgres -exec chown postgres '{}' +
	exec setpriv --reuid 999 --regid 999 --clear-groups "$0" "$@"
fi
[ -s "$PGDATA/PG_VERSION" ] || initdb --username postgres --auth trust --data-checksums
exec "$@" -c listen_addresses= -c shared_buffers=16MB
