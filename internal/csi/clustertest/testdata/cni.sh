#!/bin/bash
# The least CNI plugin: a pod gets its own network namespace, routed through the node.
set -euo pipefail
cat >/dev/null
[ "$CNI_COMMAND" = ADD ] || exit 0
inside() { nsenter --net="$CNI_NETNS" ip -batch -; }
if [ "${0##*/}" = loopback ]; then
	echo 'link set lo up' | inside
	echo '{"cniVersion": "0.3.1"}'
	exit
fi
n=$(flock /run/pods.count sh -c 'echo >>/run/pods.count; wc -l </run/pods.count')
ip -batch - <<LINK
link add pod$n type veth peer name $CNI_IFNAME netns $CNI_NETNS
link set pod$n up
route add 10.1.0.$n/32 dev pod$n
LINK
inside <<LINK
address add 10.1.0.$n/32 dev $CNI_IFNAME
link set $CNI_IFNAME up
route add default via 10.0.0.2 dev $CNI_IFNAME onlink
LINK
cat <<RESULT
{"cniVersion": "0.3.1", "interfaces": [{"name": "$CNI_IFNAME", "sandbox": "$CNI_NETNS"}],
 "ips": [{"version": "4", "address": "10.1.0.$n/32", "interface": 0}]}
RESULT
