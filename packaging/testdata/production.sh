# shellcheck shell=bash disable=SC2154
# Runs in the sandbox: installs tdefs.deb, follows docs/production.md (page.sh)
# on a new cluster, and checks what the page promises.

sql() { (cd / && runuser -u postgres -- psql --cluster 15/shop -XAtqc "$1"); }
until_true() { until "$@"; do sleep 0.1; done; } # the test ends a wait that is too long
gone() { [ ! -e "/proc/$1" ]; }
home=$PWD
rows=5000

# Images that are built to be small tell dpkg to leave out manuals.
dpkg --no-triggers --path-include='*' --install tdefs.deb
[ "$(tdefs --version)" = 'tdefs version 1.2.3' ]
man --where tdefs

mkdir tpm
swtpm socket --tpm2 --tpmstate dir="$home/tpm" --server type=tcp,port=2321 --ctrl type=tcp,port=2322 \
	--flags not-need-init,startup-clear --daemon
export SYSTEMD_TPM2_DEVICE=swtpm:host=127.0.0.1,port=2321
# For a real TPM, the kernel frees the sessions that each program leaves behind.
cat >bin/systemd-creds <<END
#!/bin/sh -e
tpm2_flushcontext --tcti $SYSTEMD_TPM2_DEVICE --loaded-session
exec /usr/bin/systemd-creds "\$@"
END
chmod +x bin/systemd-creds

pg_createcluster 15 shop --start --pgoption ssl=off -- --no-sync --wal-segsize=1
sql "CREATE TABLE secrets AS SELECT 'a-secret-row-' || n AS row FROM generate_series(1, $rows) n"
sql "SELECT 'a-secret-row'::int" && exit 1 # so that the old log holds one

# The machine's swap and core dumps are no part of the test.
ulimit -c 0
head -n 1 /proc/swaps >swaps
mount --bind swaps /proc/swaps

PATH=$home/bin:$PATH
cd /
. "$home/page.sh"

# systemd-analyze only warns of a setting that it does not know.
complaints=$(systemd-analyze verify "tdefs@$ID.service" "postgresql@$ID.service" tdefs-docker-plugin.service 2>&1)
if grep tdefs <<<"$complaints"; then exit 1; fi
# The control: it does read the drop-in.
echo NoSuchSetting=1 >>/usr/share/tdefs/postgresql-drop-in.conf
systemd-analyze verify "postgresql@$ID.service" 2>&1 | grep 'tdefs.conf.*NoSuchSetting'

[ "$(findmnt --noheadings --output FSTYPE,SOURCE "$DATA")" = "fuse.tdefs $STORE" ]
[ "$(sql 'SELECT count(*) FROM secrets')" = $rows ]
tdefs audit "$DATA" | grep -x 'leaks: 0, unsafe settings: 0, warnings: 0'

# When the daemon dies, systemd tries the unit's ExecStop and then signals all of
# its processes. One command must bring everything back.
sql "INSERT INTO secrets VALUES ('a-secret-row-committed-last')"
postmaster=$(head -n 1 "$DATA/postmaster.pid")
daemon=$(cat "/run/tdefs@$ID.pid")
kill -KILL "$daemon"
until_true gone "$daemon"
systemctl stop "postgresql@$ID" && exit 1
# shellcheck disable=SC2046
kill -TERM "$postmaster" $(cat "/proc/$postmaster/task/$postmaster/children") || true # some may have ended
until_true gone "$postmaster"
systemctl start "postgresql@$ID"
[ "$(sql 'SELECT count(*) FROM secrets')" = $((rows + 1)) ]
sql "SELECT 'a-secret-row'::int" && exit 1

# A shutdown: PostgreSQL first, then SIGTERM for each daemon.
systemctl stop "postgresql@$ID"
grep -rq a-secret-row "$DATA/log"
for volume in "$ID" "$ID-wal"; do
	daemon=$(cat "/run/tdefs@$volume.pid")
	kill -TERM "$daemon"
	until_true gone "$daemon"
done
[ -z "$(findmnt --types fuse.tdefs | grep -F "$DATA")" ]
[ -s "$(echo "$BACKUPS"/base-*/backup_label)" ]
if grep -rl a-secret-row /var/lib/tdefs /var/lib/postgresql /var/log/postgresql "$BACKUPS"; then exit 1; fi

# Removing the package deletes no volume and no key.
dpkg --no-triggers --purge tdefs
[ ! -e /usr/bin/tdefs ]
[ -f "$STORE/keyring.json" ]
[ -f "/etc/credstore.encrypted/tdefs-$ID" ]
