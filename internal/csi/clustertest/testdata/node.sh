#!/usr/bin/env bash
# Makes the guest a Kubernetes node that starts at boot. It must not run elsewhere.
set -euo pipefail
[ -d /host/share ]
here=$(dirname "$0")

cp /host/tools/kubernetes/bin/kubelet /usr/local/bin/
install -D "$here/cni.sh" /opt/cni/bin/veth
install -D "$here/cni.sh" /opt/cni/bin/loopback
mkdir -p /etc/cni/net.d /etc/kubernetes
echo '{"cniVersion": "0.3.1", "name": "pods", "plugins": [{"type": "veth"}]}' >/etc/cni/net.d/pods.conflist
cat >/etc/containerd/config.toml <<'CONFIG'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = true}
CONFIG
cat >/etc/kubernetes/kubelet.yaml <<'CONFIG'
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

cp /host/share/{node.conf,tls.crt} /etc/kubernetes/
cat >/usr/local/bin/start-node <<'SCRIPT'
#!/bin/sh -e
card=$(basename /sys/class/net/e*)
ip address replace 10.0.0.2/24 dev "$card"
ip link set "$card" up
echo 1 >/proc/sys/net/ipv4/ip_forward
exec kubelet --config /etc/kubernetes/kubelet.yaml --kubeconfig /etc/kubernetes/node.conf --hostname-override node-1 --node-ip 10.0.0.2
SCRIPT
chmod +x /usr/local/bin/start-node
cat >/etc/systemd/system/kubelet.service <<'UNIT'
[Unit]
After=containerd.service
[Service]
ExecStart=/usr/local/bin/start-node
Restart=always
RestartSec=2
[Install]
WantedBy=multi-user.target
UNIT
systemctl enable containerd kubelet
systemctl restart containerd
printf '%s\0' /host/share/images/*.tar | xargs -0 -n 1 -P 2 ctr -n k8s.io images import
systemctl start kubelet
