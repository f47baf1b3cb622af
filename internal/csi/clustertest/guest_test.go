//go:build guest

package clustertest

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/dev/vm"
)

const (
	testdata = vm.SourceDir + "/internal/csi/clustertest/testdata"
	marker   = "a-row-that-must-stay-encrypted"
	// prelude starts every script. The user's files are in memory, as they are not the node's.
	prelude = `export HOME=/root; mkdir -p /run/user-files; cd /run/user-files
		sql() { kubectl exec -i pg-0 -c postgres -- psql -XAtq -v ON_ERROR_STOP=1; }
		await() { until eval "$1"; do sleep 3; done; }
		driver_up() { kubectl -n tdefs rollout status daemonset/tdefs-csi --timeout=0; }
	`
)

// node is a guest that runs the commands of the guide.
type node struct {
	*vm.Guest
	t     *testing.T
	guide []string
}

func (n node) step(what, script string) string {
	n.t.Helper()
	began := time.Now()
	defer func() { n.t.Logf("%s: %.0f s", what, time.Since(began).Seconds()) }()
	return n.RunFor(3*testenv.Timeout, prelude+script)
}

// block returns the guide's commands that hold a text, with claims of a size that a guest can fill.
func (n node) block(text string) string {
	n.t.Helper()
	for _, block := range n.guide {
		if strings.Contains(block, text) {
			return strings.ReplaceAll(block, "20Gi", "300Mi")
		}
	}
	n.t.Fatalf("the guide has no commands with %q", text)
	return ""
}

func TestGuestKubernetes(t *testing.T) {
	tools(t)
	programs := testenv.TempDir(t)
	testenv.Run(t, testenv.Source(t, "scripts/build.sh"), programs)
	n := node{Guest: vm.Boot(t, vm.Options{MemoryMiB: 4096}), t: t}
	testenv.Run(t, "testdata/images.sh", programs, n.Share)
	guide, err := os.ReadFile(testenv.Source(t, "docs/kubernetes.md"))
	testenv.Must(t, err)
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(guide, -1) {
		n.guide = append(n.guide, string(block[1]))
	}
	n.Put(programs+"/tdefs", "/usr/local/bin/tdefs")

	n.install()
	n.replaceTheDriverUnderLoad()
	n.fillAndExpand()
	n.followTheRecipes()
	n.rebootWithAWrongKey()
	n.deleteTheClaim()
}

func (n node) install() {
	n.step("start Kubernetes", testdata+`/node.sh
		await 'curl -skf https://10.0.0.1/readyz && kubectl get serviceaccount/default node/node-1'
		cp -r --parents -t . `+vm.SourceDir+`/{charts,packaging/kubernetes} && mv .`+vm.SourceDir+`/* .
		sed -i 's/postgres:17/postgres:15/; s/10Gi/150Mi/' packaging/kubernetes/postgres.yaml`)
	n.step("install the chart", n.block("helm install")+"driver_up")
	n.step("start PostgreSQL", n.block("postgres.yaml")+`
		await 'sql <<<"select 1"'
		sql <<<"create table secrets as select '`+marker+`' as text from generate_series(1, 100); checkpoint"
		kubectl exec pg-0 -c postgres -- pgbench -i -q -I dtGp`)
}

func (n node) replaceTheDriverUnderLoad() {
	n.step("delete and upgrade the driver under load", `
		kubectl apply -f `+testdata+`/subpath.yaml
		# Runs of pgbench overlap, so that there is no moment without one.
		load() {
			until [ -e stop ]; do kubectl exec pg-0 -c postgres -- pgbench -n -c 1 -R 5 -T "$1" || echo FAILED; done
		}
		load 23 >load1.log 2>&1 &
		load 17 >load2.log 2>&1 &
		await 'grep -q "^tps" load2.log'
		kubectl -n tdefs delete pod --all
		await 'kubectl -n tdefs wait --for=condition=Ready pod --all'
		helm upgrade tdefs charts/tdefs-csi -n tdefs --reuse-values --set image=localhost/tdefs-csi:next
		driver_up
		await 'kubectl -n tdefs logs daemonset/tdefs-csi | grep -E "msg=upgraded|old program"'
		touch stop && wait
		grep -hE 'processed|failed' load?.log
		! grep -E 'FAILED|error|failed transactions: [1-9]' load?.log || exit 1
		test "$(kubectl get pod pg-0 -o jsonpath='{.status.containerStatuses[0].restartCount}')" = 0
		tdefs status --json /run/tdefs-csi/*/_plaintext | tee status.json
		test "$(tail -c5 "/proc/$(jq .daemon.pid status.json)/exe")" = next
		jq -e '.daemon.leases > 0' status.json`)
	n.step("read through a subPath", `
		test "$(kubectl exec reader -- cat /data/PG_VERSION)" = 15
		! kubectl exec reader -- mkdir /data/new 2>error || exit 1
		grep 'Read-only file system' error
		kubectl delete pod reader --wait=false`)
}

func (n node) fillAndExpand() {
	n.step("fill and expand the claim", `
		write() { kubectl exec pg-0 -c postgres -- dd if=/dev/zero of=/var/lib/postgresql/data/filler bs=1M count=130 conv=fsync; }
		sql <<<checkpoint
		! write 2>error || exit 1
		grep 'No space left on device' error
		`+n.block("patch pvc")+`
		await 'kubectl get pvc data-pg-0 -o jsonpath={.status.capacity.storage} | grep -x 300Mi'
		write
		kubectl exec pg-0 -c postgres -- dd of=/var/lib/postgresql/data/filler count=0
		await 'curl -sk https://10.0.0.1:10250/stats/summary | jq -e "any(.pods[].volume[]?; .pvcRef and .capacityBytes == 300 * 1048576)"'`)
}

func (n node) followTheRecipes() {
	n.step("change the secret, re-key and back up", n.block("on_volume() {")+n.block("key add")+n.block("key rotate")+n.block("pg_basebackup")+`
		tdefs run --key-file pg.key monday.store monday -- /usr/lib/postgresql/15/bin/pg_verifybackup monday
		cp pg.key `+vm.ShareDir)
}

func (n node) rebootWithAWrongKey() {
	const useKey = `kubectl create secret generic tdefs-key --from-file=key=KEY --dry-run=client -o yaml | kubectl replace -f -` + "\n"
	n.step("spoil the Secret", `sql <<<"insert into secrets values ('`+marker+`')"`+"\n"+strings.Replace(useKey, "KEY", "<(openssl rand -hex 32)", 1))
	n.Reboot()
	n.step("see the pod refused", `
		await 'curl -skf https://10.0.0.1/readyz'
		await 'kubectl get events --field-selector reason=FailedMount | grep "wrong secret"'
		! pgrep -x postgres || exit 1
		! findmnt -t fuse.tdefs || exit 1`)
	rows := n.step("correct the Secret", `{ `+strings.Replace(useKey, "KEY", vm.ShareDir+"/pg.key", 1)+`
		await 'sql <<<"select 1"'; } >&2
		sql <<<"select count(*) from secrets where text = '`+marker+`'"`)
	if rows != "101\n" {
		n.t.Errorf("after the reboot there are %q rows, want 101", rows)
	}
	// In this cluster etcd is on the node, and has the Secret.
	n.step("search the node", `
		grep -rqa `+marker+` /run/tdefs-csi/*/_plaintext/pgdata/base
		sync
		! find /var/lib/{tdefs,kubelet,containerd} /var/log /etc /tmp /root -xdev -type f ! -path '*/snapshots/*/fs/usr/*' ! -path '*/blobs/*' ! -name 'csi-*' -print0 |
			LC_ALL=C xargs -0 grep -laF -e `+marker+` -f `+vm.ShareDir+`/pg.key | grep . || exit 1
		! kubectl get pv,events -A -o yaml | grep -F -f `+vm.ShareDir+`/pg.key || exit 1`)
}

func (n node) deleteTheClaim() {
	n.step("delete the claim", `
		kubectl delete statefulset/pg pod/pg-0 pvc/data-pg-0 --wait=false
		await '[ -z "$(ls /var/lib/tdefs/csi; losetup; cat /sys/fs/cgroup/tdefs-csi/cgroup.procs)" ]'`)
}
