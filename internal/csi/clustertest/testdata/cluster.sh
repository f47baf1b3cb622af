#!/usr/bin/env bash
# Runs one part of a control plane, whose state is in DIR.
#
#   cluster.sh DIR ADDRESS PORT setup|etcd|apiserver|controller-manager|scheduler [FLAG...]
set -euo pipefail
cd "$1"
address=$2 port=$3 part=$4
shift 4

case $part in
setup)
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=cluster \
		-addext "subjectAltName=IP:$address" -keyout tls.key -out tls.crt 2>/dev/null
	openssl ec -in tls.key -pubout -out tls.pub 2>/dev/null
	for user in admin:admin:system:masters node:system:node:node-1:system:nodes; do
		name=${user%%:*} group=system:${user##*:} user=${user#*:} token=$(openssl rand -hex 16)
		echo "$token,${user%:"$group"},$name,$group" >>tokens.csv
		cat >"$name.conf" <<-CONFIG
			{"apiVersion": "v1", "kind": "Config", "current-context": "test",
			 "clusters": [{"name": "test", "cluster": {"server": "https://$address:$port", "certificate-authority": "tls.crt"}}],
			 "users": [{"name": "test", "user": {"token": "$token"}}],
			 "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}
		CONFIG
	done
	;;
etcd)
	exec etcd --data-dir etcd --listen-client-urls unix://etcd:1 --advertise-client-urls unix://etcd:1 \
		--listen-peer-urls unix://etcd:2 --initial-advertise-peer-urls unix://etcd:2 --initial-cluster default=unix://etcd:2
	;;
apiserver)
	exec kube-apiserver --etcd-servers unix://etcd:1 --bind-address "$address" --advertise-address "$address" --secure-port "$port" \
		--endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 --enable-priority-and-fairness=false \
		--tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv \
		--authorization-mode Node,RBAC --allow-privileged --service-account-issuer https://cluster.invalid \
		--service-account-key-file tls.pub --service-account-signing-key-file tls.key "$@"
	;;
controller-manager)
	exec kube-controller-manager --kubeconfig admin.conf --leader-elect=false --secure-port 0 --root-ca-file tls.crt \
		--flex-volume-plugin-dir "$PWD/flex" "$@"
	;;
scheduler) exec kube-scheduler --kubeconfig admin.conf --leader-elect=false --secure-port 0 ;;
esac
