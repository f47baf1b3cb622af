//go:build guest

package packaging

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/pgcluster"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/dev/vm"
)

// server is a guest with the package installed.
type server struct {
	*vm.Guest
	t *testing.T
}

func newServer(t *testing.T, options vm.Options) server {
	s := server{vm.Boot(t, options), t}
	s.prepareData()
	s.build("0.2.0")
	s.Run("dpkg --install " + vm.ShareDir + "/tdefs_0.2.0_amd64.deb")
	return s
}

// newCluster is a server with a cluster that has been through the guide's steps 2 to 4.
func newCluster(t *testing.T) server {
	s := newServer(t, vm.Options{TPM: true, MemoryMiB: 512})
	s.step("make a plain cluster", "make_cluster")
	s.step("encrypt it", guide(t, "sh", "2.", "3.", "4."))
	if t.Failed() {
		t.FailNow()
	}
	return s
}

// prepareData makes a data directory with no checksums on the host, where that is quick.
func (s server) prepareData() {
	pg := testenv.Postgres(s.t, 15, testenv.TempDir(s.t)+"/data")
	testenv.Must(s.t, pgcluster.Mkdir(pg.Data))
	_, err := pg.Run("initdb", "--auth=trust", "--no-sync", "--wal-segsize=1")
	testenv.Must(s.t, errors.Join(err, pg.Start()))
	_, err = pg.Run("pgbench", "--initialize")
	testenv.Must(s.t, err)
	testenv.SQL(s.t, pg, `CREATE TABLE secrets AS SELECT 'a-secret-row-' || n AS row FROM generate_series(1, 5000) n;
		CREATE TABLE commits (id serial PRIMARY KEY); CREATE EXTENSION amcheck`)
	testenv.Must(s.t, pg.Stop())
	testenv.Run(s.t, "tar", "-C", pg.Data, "-cf", s.Share+"/cluster.tar", ".")
}

func (s server) build(version string) {
	testenv.Run(s.t, testenv.Source(s.t, "scripts/package.sh"), "--version", version, "--arch", "amd64", "--format", "deb", "--out", s.Share)
}

// step runs a script with the guide's variables and the functions of testdata/guest.sh.
func (s server) step(name, script string) string {
	s.t.Helper()
	return s.stepFor(testenv.Timeout, name, script)
}

func (s server) stepFor(limit time.Duration, name, script string) string {
	s.t.Helper()
	began := time.Now()
	script = guide(s.t, "sh", "1.") + ". " + vm.SourceDir + "/packaging/testdata/guest.sh\nset -x\n" + script
	r := s.TryFor(limit+time.Minute, fmt.Sprintf("timeout %.0f bash -euo pipefail -c '%s'", limit.Seconds(), strings.ReplaceAll(script, "'", `'\''`)))
	s.t.Logf("%s: %.0f s", name, time.Since(began).Seconds())
	if r.Code != 0 {
		// A boot is dear, so the later steps still run.
		s.t.Errorf("%s: exit code %d after:\n%s", name, r.Code, r.Stderr[max(0, len(r.Stderr)-2000):])
	}
	return r.Stdout
}

// TestGuestGuide follows the production guide from its first step to leaving
// tdefs, with every fault and a short soak on the way.
func TestGuestGuide(t *testing.T) {
	s := newCluster(t)
	s.step("load it, and keep its mount busy into the shutdown", `
		start_load
		systemd-run -q --working-directory $MOUNT bash -c 'trap "sleep 12; exit" TERM; sleep 1000 & wait'`)
	s.Reboot()
	s.step("after a reboot", `
		check_data
		journalctl -b -1 -u tdefs@$VOLUME | grep 'Deactivated successfully'
		not grep 'not properly shut down' $DATA/log/*
		[ $(daemon $MOUNT leases) -gt 0 ]
		[ "$(daemon $MOUNT 'hardening | all')" = true ]`)
	s.step("audit, monitor and back up", guide(t, "sh", "5.", "6.", "7.")+`
		tdefs audit $DATA
		not sql "SELECT 'a-secret-row'::int"
		await grep -rq a-secret-row $DATA/log
		archives
		not grep -rl a-secret-row /var/lib/tdefs /var/lib/postgresql /var/log $BACKUPS
		start_load`)
	s.CutPower()
	s.Start()
	s.step("after a power cut under load", "check_data; archives; grep 'not properly shut down' $DATA/log/*")
	s.upgrade()
	s.loseMounts()
	s.soak(time.Minute)
	s.step("leave", "stop_load\n"+guide(t, "sh", "Leave")+`
		check_data
		not findmnt --list --types fuse.tdefs
		dpkg --purge tdefs
		systemctl restart $UNIT
		[ "$(sql 'SHOW data_directory'),$(sql 'SHOW archive_mode')" = $OLD,off ]
		not grep libtdefs /proc/$(postmaster)/maps`)
}

// upgrade replaces tdefs in each way under a load, which it leaves running.
func (s server) upgrade() {
	s.step("kill each process, and reload", `
		start_load
		postmaster >/run/postmaster
		for process in keeper_pid pid; do
			replace $MOUNT $process
			load_goes_on
		done
		pid=$(daemon $MOUNT pid)
		systemctl reload tdefs@$VOLUME
		[ $(daemon $MOUNT pid) != $pid ]
		load_goes_on`)

	s.build("0.2.1")
	s.step("upgrade the package", `
		DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=a apt-get install -y /host/share/tdefs_0.2.1_amd64.deb
		for point in $MOUNT $MOUNT-wal; do
			[ $(daemon $point version) = 0.2.1 ]
			grep tdefs@ /proc/$(daemon $point pid)/cgroup
			grep tdefs@ /proc/$(daemon $point keeper_pid)/cgroup
		done
		load_goes_on
		[ $(postmaster) = $(cat /run/postmaster) ]
		is tdefs@$VOLUME NRestarts 0
		# The control: without the package's settings, needrestart would restart the database.
		rm /etc/needrestart/conf.d/tdefs.conf
		needrestart -b -l >/run/to-restart
		grep $UNIT /run/to-restart`)
}

// loseMounts takes the mounts away in each way, and expects all to come back.
func (s server) loseMounts() {
	for _, fault := range []struct{ name, command string }{
		{"kill every process", "systemctl kill --signal STOP tdefs@$VOLUME; systemctl kill --signal KILL tdefs@$VOLUME"},
		{"abort the connection", "echo 1 >/sys/fs/fuse/connections/$(mountpoint -d $MOUNT | cut -d: -f2)/abort"},
	} {
		// The load runs during the first, and the server is idle during the second.
		s.step(fault.name, `
			old=$(postmaster)
			`+fault.command+`
			await not test -e /proc/$old
			stop_load
			check_data`)
	}

	s.step("lose the archive's volume", `
		old=$(postmaster)
		tdefs unmount $MOUNT-wal || systemctl stop tdefs@$VOLUME-wal # the archiver may be using it
		await is tdefs@$VOLUME-wal ActiveState inactive
		not curl --fail --silent http://127.0.0.1:9734/health
		systemctl start tdefs@$VOLUME-wal
		systemctl kill --signal STOP tdefs@$VOLUME-wal; systemctl kill --signal KILL tdefs@$VOLUME-wal
		archives
		[ $(postmaster) = $old ]`)
	s.step("stop a busy mount", `
		systemctl stop $UNIT
		(cd $MOUNT && touch /run/busy && exec sleep 5) &
		await test -e /run/busy
		systemctl stop tdefs@$VOLUME
		not findmnt $MOUNT
		is tdefs@$VOLUME ActiveState inactive`)
	s.step("start with a wrong key, and with a late one", `
		echo 'UNLOCK=--key-file /run/key' >>/etc/tdefs/$VOLUME.conf
		install -m 600 <(openssl rand -hex 32) /run/key
		not systemctl start $UNIT
		is tdefs@$VOLUME ActiveState failed
		is tdefs@$VOLUME ExecMainStatus 3
		rm /run/key
		not systemctl start $UNIT
		$(key $VOLUME) | install -m 600 /dev/stdin /run/key.new
		mv /run/key.new /run/key
		await answers`)
}
