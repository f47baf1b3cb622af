#!/usr/bin/env bash
# Installs what the tests need on Debian. It does nothing when all is there.
#
#   scripts/setup.sh         everything
#   scripts/setup.sh demo    only FUSE, PostgreSQL and a C compiler
#
# PostgreSQL 18, Vault, gocryptfs, Compose, Kubernetes and golangci-lint come from
# conda-forge. Without micromamba they are left out and their tests skip,
# except in CI, where that is an error.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/env.sh"

debian=(fuse3 postgresql gcc libc6-dev)
if [ "${1:-}" != demo ]; then
	debian+=(
		e2fsprogs xfsprogs btrfs-progs util-linux-extra rsync pgbackrest openssl qemu-user-static
		fio stress-ng sqlite3 redis-server mariadb-server-core mariadb-client-core
		cppcheck musl-tools gcc-aarch64-linux-gnu libc6-dev-arm64-cross
		docker.io podman
		softhsm2 opensc swtpm swtpm-tools tpm2-tools libtss2-tcti-swtpm0
		systemd rpm procps man-db zsh fish curl git prometheus
	)
fi

# Each program has a prefix of its own, so that none constrains another's libraries.
declare -A conda=(
	[postgres]='postgresql=18'
	[vault]=vault
	[gocryptfs]=gocryptfs
	[docker-compose]=docker-compose
	[kubernetes]='kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm etcd'
	[golangci-lint]='golangci-lint=2'
)

retry() {
	for pause in 5 20; do
		"$@" && return
		echo "setup: $1 failed; trying again in $pause s" >&2
		sleep "$pause"
	done
	"$@"
}

install_debian() {
	# One unreachable third-party source fails the update, yet the install may still work.
	as_root apt-get update -qq || true
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y \
		-o DPkg::Lock::Timeout=300 --no-install-recommends "$@" >/dev/null
}

install_conda() {
	local prefix=$TDEFS_TOOLS/$1 packages
	read -ra packages <<<"$2"
	as_root rm -rf "$prefix"
	# Tests run these programs as other users, who must be able to read them.
	(umask 022 && as_root "$(command -v micromamba)" create -q -y --no-rc \
		-r "$TDEFS_TOOLS/.mamba" -p "$prefix" -c conda-forge "${packages[@]}") &&
		as_root touch "$prefix/.complete"
}

missing=()
for package in "${debian[@]}"; do
	[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
done
if [ ${#missing[@]} -gt 0 ]; then
	echo "setup: installing ${missing[*]}"
	retry install_debian "${missing[@]}"
fi
[ "${1:-}" != demo ] || exit 0

for program in "${!conda[@]}"; do
	[ ! -e "$TDEFS_TOOLS/$program/.complete" ] || continue
	if command -v micromamba >/dev/null; then
		echo "setup: installing ${conda[$program]}"
		retry install_conda "$program" "${conda[$program]}"
	elif [ -n "${CI:-}" ]; then
		echo "setup: CI needs micromamba to install ${conda[$program]}" >&2
		exit 1
	else
		echo "setup: no micromamba, so no ${conda[$program]}; the tests that need it will skip"
	fi
done
retry go -C "$TDEFS_SOURCE" mod download
