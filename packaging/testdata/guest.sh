# shellcheck shell=bash disable=SC2154
# What the guest's scenarios share. It follows the variables of the guide's step 1.

# Debian's wrappers of these programs are slow under emulation.
bin=/usr/lib/postgresql/$V/bin

sql() { "$bin/psql" -U postgres -XAtqc "$1"; }
await() { until "$@"; do sleep 1; done; } # the test ends a wait that is too long
not() { ! "$@"; }
is() { [ "$(systemctl show --value --property "$2" "$1")" = "$3" ]; }
daemon() { tdefs status --quick --json "$1" | jq -er ".daemon.$2"; }
postmaster() { systemctl show --value --property MainPID "$UNIT"; }
answers() { sql 'SELECT 1' >/dev/null 2>&1; }

# make_cluster makes a Debian cluster of the data directory that the host has prepared.
make_cluster() {
	install -d -o postgres -g postgres -m 700 "$OLD"
	runuser -u postgres -- tar -C "$OLD" -x </host/share/cluster.tar
	pg_createcluster "$V" "$NAME" --no-status --pgoption ssl=off --pgoption shared_buffers=32MB
	systemctl start "$UNIT"
	await answers
	not sql "SELECT 'a-secret-row'::int" # so that the old log holds one
}

# start_load runs pgbench, and a client that tells the host of each commit. Each
# unit fails at its first error.
start_load() {
	stop_load
	systemctl reset-failed 'load-*'
	systemd-run -q -u load-pgbench "$bin/pgbench" -U postgres -n -c 2 -R 10 -T 86400 postgres
	systemd-run -q -u load-commits bash -c "yes 'INSERT INTO commits DEFAULT VALUES RETURNING id, pg_sleep(0.05);' |
		$bin/psql -U postgres -XAtq -F '' -v ON_ERROR_STOP=1 >>/host/share/commits"
	load_goes_on
}

commits() { cat /host/share/commits 2>/dev/null | wc -l; }

load_goes_on() {
	local want=$(($(commits) + 30))
	until [ "$(commits)" -ge $want ]; do
		is load-commits ActiveState active
		sleep 1
	done
	is load-commits ActiveState active
	is load-pgbench ActiveState active
}

stop_load() { systemctl stop 'load-*'; }

# check_data waits for the database, and looks for a lost commit or a damaged page.
check_data() {
	await answers
	sql 'SELECT id FROM commits' | sort >/run/kept
	[ -z "$(sort /host/share/commits | comm -23 - /run/kept)" ]
	[ "$(sql 'SELECT count(*) FROM secrets')" = 5000 ]
	[ "$(sql 'SELECT (SELECT sum(abalance) FROM pgbench_accounts) = (SELECT sum(bbalance) FROM pgbench_branches)')" = t ]
	"$bin/pg_amcheck" -U postgres --schema public postgres
}

# archives waits until a new WAL file reaches the archive.
archives() {
	sql 'INSERT INTO commits DEFAULT VALUES'
	await test -e "$MOUNT-wal/$(sql 'SELECT pg_walfile_name(pg_switch_wal())')"
}

# replace MOUNTPOINT pid|keeper_pid kills one process of a mount, and waits for its successor.
replace() {
	local pid
	pid=$(daemon "$1" "$2")
	kill -KILL "$pid"
	until [ "$(daemon "$1" "$2" | grep -vx -e "$pid" -e 0 -e null)" ]; do sleep 1; done
}
