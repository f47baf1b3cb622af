#!/usr/bin/env bash
# Makes the guest a Kubernetes node that starts at boot. It must not run elsewhere.
set -euo pipefail
[ -d /host/share ]
here=$(dirname "$0")

for program in etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl helm; do
	cp "/host/tools/kubernetes/bin/$program" /usr/local/bin/
done
install "$here/cluster.sh" /usr/local/bin/
install -D "$here/cni.sh" /opt/cni/bin/veth
install -D "$here/cni.sh" /opt/cni/bin/loopback
mkdir -p /etc/cni/net.d /var/lib/cluster /root/.kube
echo '{"cniVersion": "0.3.1", "name": "pods", "plugins": [{"type": "veth"}]}' >/etc/cni/net.d/pods.conflist
cat >/etc/containerd/config.toml <<'CONFIG'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = true}
CONFIG
cat >/var/lib/cluster/kubelet.yaml <<'CONFIG'
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
resolvConf: ""
failSwapOn: false
makeIPTablesUtilChains: false
runtimeRequestTimeout: 10m
syncFrequency: 15s
volumeStatsAggPeriod: 15s
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
CONFIG

# The API server listens on the address that pods know as the service "kubernetes".
run='/usr/local/bin/cluster.sh /var/lib/cluster 10.0.0.1 443'
$run setup
ln -s /var/lib/cluster/admin.conf /root/.kube/config
unit() {
	printf '[Service]\nRestart=always\nRestartSec=2\nTimeoutStopSec=10\n%s\nExecStart=%s\n[Install]\nWantedBy=multi-user.target\n' \
		"$2" "$run $1 ${3:-}" >"/etc/systemd/system/k8s-$1.service"
}
unit etcd 'ExecStartPre=sh -c "ip link add node type dummy; ip address add 10.0.0.1/32 dev node; ip link set node up; rm -f /var/lib/cluster/etcd:?"'
unit apiserver 'ExecStartPre=sh -c "until ip link show node up | grep -q node; do sleep 1; done"' --kubelet-preferred-address-types=InternalIP
unit controller-manager '' '--node-monitor-grace-period=20m --controllers=daemonset,statefulset,serviceaccount,root-ca-cert-publisher,nodelifecycle,persistentvolume-binder,pvc-protection,pv-protection'
unit scheduler ''
unit kubelet '' --config=kubelet.yaml
systemctl enable containerd /etc/systemd/system/k8s-*.service
systemctl start --no-block k8s-{etcd,apiserver,controller-manager,scheduler}
systemctl restart containerd
for image in /host/share/images/*.tar; do
	ctr -n k8s.io images import "$image"
done
systemctl start --no-block k8s-kubelet
