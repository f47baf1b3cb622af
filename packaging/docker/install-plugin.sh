#!/usr/bin/env bash
# Builds the managed Docker plugin and installs or upgrades it, with no registry.
# Run it as root on the engine's host.
set -euo pipefail

usage() {
	cat <<'EOF'
usage: install-plugin.sh [OPTION...] [-- UNLOCK...]

  --name NAME     the driver's name (default: tdefs)
  --root DIR      where the stores are kept (default: /var/lib/tdefs/docker)
  --key-dir DIR   where the key files are (default: /etc/tdefs/docker-keys)
  --binary FILE   a static tdefs (default: built from this checkout, else from PATH)
  --host ADDRESS  the engine's socket, as for docker -H
  UNLOCK          the flags that give the default secret, in which the key
                  directory is always /etc/tdefs/docker-keys
                  (default: --key-file /etc/tdefs/docker-keys/default.key)

An upgrade keeps the directories and the UNLOCK flags that are not given again.
EOF
}

fail() {
	echo "install-plugin: $2" >&2
	[ $# -lt 3 ] || echo "hint: $3" >&2
	exit "$1"
}

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
name=tdefs root='' key_dir='' binary='' unlock=''
docker=(docker)
while [ $# -gt 0 ]; do
	case $1 in
	-h | --help) usage && exit ;;
	--) shift && break ;;
	--name | --root | --key-dir | --binary | --host) [ -n "${2:-}" ] || fail 2 "$1 needs a value" ;;&
	--name) name=$2 ;;
	--root) root=$(realpath -m -- "$2") ;;
	--key-dir) key_dir=$(realpath -m -- "$2") ;;
	--binary) binary=$2 ;;
	--host) docker=(docker -H "$2") ;;
	*) fail 2 "unknown argument $1" "see install-plugin.sh --help" ;;
	esac
	shift 2
done
for word in "$@"; do
	[[ $word != *[[:space:]]* ]] || fail 2 "Docker cannot pass a plugin an argument with a space in it: $word"
done
unlock=$*
# docker plugin set splits each setting at every "=".
[[ $root$key_dir$unlock != *=* ]] || fail 2 'Docker cannot pass a plugin a setting with "=" in it' "write --flag VALUE"
[[ $name =~ ^[a-z0-9][a-z0-9._/:-]*$ ]] || fail 2 "$name is not a plugin name" "use small letters, digits and dashes"
[ "$(id -u)" = 0 ] || fail 1 "only root can install the plugin"
"${docker[@]}" version >/dev/null || fail 1 "cannot reach the Docker engine"

# setting prints a template of the installed plugin's description.
setting() { "${docker[@]}" plugin inspect --format "$1" "$name"; }
mount_source() { setting "{{range .Settings.Mounts}}{{if eq .Name \"$1\"}}{{.Source}}{{end}}{{end}}"; }

installed=$(setting '{{.Name}}' 2>/dev/null) || installed=''
if [ -n "$installed" ]; then
	[ "$(setting '{{.Config.Interface.Socket}}')" = tdefs.sock ] ||
		fail 1 "another kind of plugin is installed as $name" "choose a --name"
	root=${root:-$(mount_source root)}
	key_dir=${key_dir:-$(mount_source keys)}
	unlock=${unlock:-$(setting '{{join .Settings.Args " "}}')}
	# The mounts die with the plugin, so nothing may be using them.
	for volume in $("${docker[@]}" volume ls --quiet --filter "driver=$installed" --filter "driver=$name"); do
		users=$("${docker[@]}" ps --format '{{.Names}}' --filter "volume=$volume")
		[ -z "$users" ] || fail 4 "volume $volume is in use by ${users//$'\n'/, }" "stop the containers first"
	done
fi
root=${root:-/var/lib/tdefs/docker}
key_dir=${key_dir:-/etc/tdefs/docker-keys}

build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
program=$build/rootfs/usr/bin/tdefs
mkdir -p "$build"/rootfs/{usr/bin,mnt/volumes}
cp "$here/config.json" "$build"
if [ -n "$binary" ]; then
	install -m 755 -- "$binary" "$program"
elif [ -e "$here/../../go.mod" ] && command -v go >/dev/null; then
	CGO_ENABLED=0 go -C "$here/../.." build -trimpath -buildvcs=false -o "$program" .
else
	binary=$(command -v tdefs) || fail 1 "found neither Go nor tdefs" "pass --binary FILE"
	install -m 755 -- "$binary" "$program"
fi
chroot "$build/rootfs" /usr/bin/tdefs docker-plugin --help >/dev/null ||
	fail 1 "${binary:-the build} is not a static tdefs for this machine" "build it with CGO_ENABLED=0"
# A key service is reached over TLS.
for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
	[ ! -e "$bundle" ] || install -D -m 644 "$bundle" "$build/rootfs$bundle"
done

for dir in "$root" "$key_dir"; do
	[ -d "$dir" ] || install -d -m 700 -- "$dir"
done
if [ -n "$installed" ]; then
	# Docker counts every volume as a use of the plugin, hence --force.
	[ "$(setting '{{.Enabled}}')" = false ] || "${docker[@]}" plugin disable --force "$name" >/dev/null
	"${docker[@]}" plugin rm --force "$name" >/dev/null
fi
"${docker[@]}" plugin create "$name" "$build" >/dev/null
"${docker[@]}" plugin set "$name" "root.source=$root" "keys.source=$key_dir" ${unlock:+"args=$unlock"}
"${docker[@]}" plugin enable "$name" >/dev/null ||
	fail 1 "the plugin did not start" "its messages are in the engine's log"

echo "Installed the volume driver $name, with its stores in $root."
if [[ $(setting '{{join .Settings.Args " "}}') == *docker-keys/default.key* && ! -e $key_dir/default.key ]]; then
	printf 'It has no key yet. Make one with:\n  (umask 077 && head -c 32 /dev/urandom >%q)\n' "$key_dir/default.key"
fi
