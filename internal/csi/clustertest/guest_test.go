//go:build guest

package clustertest

import (
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/vm"
)

const marker = "a-row-that-must-stay-encrypted"

func TestGuestKubernetes(t *testing.T) {
	s := newSite(t)
	s.install()
	s.replaceTheDriverUnderLoad()
	s.fillAndExpand()
	s.followTheRecipes()
	s.rebootWithAWrongKey()
	s.deleteTheClaim()
}

func (s site) install() {
	s.onNode("start kubelet", vm.SourceDir+"/internal/csi/clustertest/testdata/node.sh")
	s.asAdmin("install the chart", `
		await 'kubectl wait --for=condition=Ready node/node-1'
		sed -i 's/postgres:17/postgres:15/; s/10Gi/150Mi/' packaging/kubernetes/postgres.yaml
		`+s.block("helm install")+"await driver_up")
	s.asAdmin("start PostgreSQL", s.block("postgres.yaml")+`
		await 'sql <<<"select 1"'
		sql <<<"create table secrets as select '`+marker+`' as text from generate_series(1, 100)"
		in_pod pgbench -i -q -I dtGp
		sql <<<checkpoint`)
}

func (s site) replaceTheDriverUnderLoad() {
	s.asAdmin("delete and upgrade the driver under load", `
		kubectl apply -f subpath.yaml
		# Runs of pgbench overlap, so that there is no moment without one.
		load() { until [ -e stop ]; do in_pod pgbench -n -c 1 -R 5 -T "$1" || echo FAILED; done; }
		load 47 >load1.log 2>&1 &
		load 29 >load2.log 2>&1 &
		await 'sql <<<"select 1 / count(*) from pgbench_history"'
		kubectl -n tdefs delete pod --all
		await 'kubectl -n tdefs wait --for=condition=Ready pod --all'
		helm upgrade tdefs charts/tdefs-csi -n tdefs --reuse-values --set image=localhost/tdefs-csi:next
		await driver_up
		await 'kubectl -n tdefs logs daemonset/tdefs-csi | grep -E "msg=upgraded|old program"'
		touch stop && wait
		grep -hE 'processed|failed' load?.log
		not grep -E 'FAILED|error|failed transactions: [1-9]' load?.log
		test "$(kubectl get pod pg-0 -o jsonpath='{.status.containerStatuses[0].restartCount}')" = 0`)
	s.onNode("see the new tdefs serve, with leases", `
		/var/lib/tdefs/csi/.bin/tdefs status --json /run/tdefs-csi/*/_plaintext | tee /run/status.json
		test "$(tail -c5 "/proc/$(jq .daemon.pid /run/status.json)/exe")" = next
		jq -e '.daemon.direct_writes > 0' /run/status.json`)
	s.asAdmin("read through a subPath", `
		await 'kubectl exec reader -- cat /data/PG_VERSION | grep -x 15'
		not kubectl exec reader -- mkdir /data/new 2>error
		grep 'Read-only file system' error
		kubectl delete pod reader --wait=false`)
}

func (s site) fillAndExpand() {
	s.asAdmin("fill and expand the claim", `
		write() { in_pod dd if=/dev/zero of=/var/lib/postgresql/data/filler bs=1M count=130 conv=fsync; }
		sql <<<checkpoint
		not write 2>error
		grep 'No space left on device' error
		`+s.block("patch pvc")+`
		await 'kubectl get pvc data-pg-0 -o jsonpath={.status.capacity.storage} | grep -x 300Mi'
		write
		in_pod dd of=/var/lib/postgresql/data/filler count=0
		await 'kubectl get --raw /api/v1/nodes/node-1/proxy/stats/summary | grep -E "capacityBytes.: ?$((300 << 20)),"'`)
}

func (s site) followTheRecipes() {
	s.asAdmin("change the secret, re-key and back up", s.block("on_volume() {")+s.block("key add")+s.block("rekey")+s.block("pg_basebackup")+`
		tdefs run --key-file pg.key monday.store monday -- /usr/lib/postgresql/15/bin/pg_verifybackup monday`)
}

func (s site) rebootWithAWrongKey() {
	const useKey = `kubectl create secret generic tdefs-key --from-file=key=KEY --dry-run=client -o yaml | kubectl replace -f -` + "\n"
	s.asAdmin("spoil the Secret", `sql <<<"insert into secrets values ('`+marker+`')"`+"\n"+strings.Replace(useKey, "KEY", "<(openssl rand -hex 32)", 1))
	s.node.Reboot()
	s.asAdmin("see the pod refused", `await 'kubectl get events --field-selector reason=FailedMount | grep "wrong secret"'`)
	s.onNode("see nothing run", `if pgrep -x postgres || findmnt --list -t fuse.tdefs; then exit 1; fi`)
	s.asAdmin("mend the Secret", strings.Replace(useKey, "KEY", "pg.key", 1)+`
		await 'sql <<<"select 1"'
		test "$(sql <<<"select count(*) from secrets where text = '`+marker+`'")" = 101
		kubectl get pv,events -A -o yaml >objects
		not grep -F -f pg.key objects
		cp pg.key `+s.node.Share)
	// The images are left out: they are as they were built, and large.
	s.onNode("search the node for rows and the key", `
		grep -rqa `+marker+` /run/tdefs-csi/*/_plaintext/pgdata/base
		sync
		find /var/lib/{tdefs,kubelet,containerd} /var/log /etc /tmp /root -xdev -type f -newer /usr/local/bin/kubelet \
			! -path '*/snapshots/*/fs/usr/*' ! -path '*/blobs/*' ! -name 'csi-*' >/run/files
		grep disk.img /run/files
		LC_ALL=C xargs -a /run/files -d '\n' grep -slaF -e `+marker+` -f `+vm.ShareDir+`/pg.key >/run/found || true
		cat /run/found && test ! -s /run/found`)
}

func (s site) deleteTheClaim() {
	s.asAdmin("delete the claim", `
		kubectl delete statefulset/pg pod/pg-0 pvc/data-pg-0
		await 'test -z "$(kubectl get pv -o name)"'`)
	s.node.Await(`test -z "$(ls /var/lib/tdefs/csi; losetup; cat /sys/fs/cgroup/tdefs-csi/cgroup.procs)"`)
}
