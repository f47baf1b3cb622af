#!/usr/bin/env bash
# Builds the disk, kernels and initramfs of the Debian 12 guest that
# internal/dev/vm boots, in $TDEFS_TOOLS/guest, and installs qemu. It needs
# root and 3 GB, and does nothing if this script has not changed since.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/env.sh"
umask 022

out=$TDEFS_TOOLS/guest
recipe=$(sha256sum <"$0")
[ "$(cat "$out/.complete" 2>/dev/null)" != "$recipe" ] || exit 0

DEBIAN_FRONTEND=noninteractive apt-get install -qq -y -o DPkg::Lock::Timeout=300 --no-install-recommends \
	qemu-system-x86 qemu-utils mmdebstrap swtpm e2fsprogs >/dev/null

packages=(
	systemd-sysv udev dbus kmod initramfs-tools zstd linux-image-amd64 linux-image-6.12-amd64 qemu-guest-agent
	procps psmisc iproute2 util-linux e2fsprogs xfsprogs curl jq rsync openssl strace needrestart
	libtss2-esys-3.0.2-0 libtss2-rc0 libtss2-mu0 libtss2-tcti-device0
	fuse3 postgresql fio sqlite3
	containerd runc busybox-static iptables
)

mkdir -p "$TDEFS_TOOLS"
work=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
root=$work/root

# Laid down before any package, so that each initramfs is built once, and small.
mkdir -p "$work"/seed/etc/{initramfs-tools/conf.d,systemd/system.conf.d,modules-load.d}
cd "$work/seed/etc"
echo MODULES=list >initramfs-tools/conf.d/guest
printf '%s\n' virtio_pci virtio_blk ext4 crc32c_generic >initramfs-tools/modules
printf '%s\n' virtio_console 9pnet_virtio 9p fuse loop >modules-load.d/guest.conf
printf '[Manager]\nDefaultDeviceTimeoutSec=10min\n' >systemd/system.conf.d/guest.conf
echo '/dev/vda / ext4 defaults 0 1' >fstab
echo guest >hostname
echo '127.0.0.1 localhost guest' >hosts
cd "$work"

apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Origin: Debian' | sort -u >sources.list
# shellcheck disable=SC2016 # mmdebstrap gives its hooks the root as $1.
unshare -m mmdebstrap --mode=root --variant=apt --include="${packages[*]}" \
	--aptopt='Acquire::Check-Valid-Until "false"' --dpkgopt=force-confold --dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/locale/*' \
	--dpkgopt='path-exclude=/lib/modules/*/kernel/drivers/gpu/*' \
	--dpkgopt='path-exclude=/lib/modules/*/kernel/drivers/media/*' \
	--dpkgopt='path-exclude=/lib/modules/*/kernel/drivers/net/wireless/*' \
	--dpkgopt='path-exclude=/lib/modules/*/kernel/drivers/net/ethernet/*' \
	--dpkgopt='path-exclude=/lib/modules/*/kernel/sound/*' \
	--setup-hook="sync-in seed /" \
	--customize-hook='rm "$1/etc/dpkg/dpkg.cfg.d/99mmdebstrap"' \
	bookworm "$root" sources.list

tr -d - </proc/sys/kernel/random/uuid >"$root/etc/machine-id"
# Emulation is slow, so nothing starts that a scenario has not asked for.
systemctl --root="$root" disable containerd
systemctl --root="$root" mask serial-getty@ttyS0.service getty@tty1.service getty-static.service \
	apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service fstrim.timer
rm -r "$root"/etc/postgresql/* "$root"/var/lib/postgresql/*

for kernel in 6.1 6.12; do
	mv "$root/boot/vmlinuz-$kernel".* "vmlinuz-$kernel"
	mv "$root/boot/initrd.img-$kernel".* "initrd-$kernel"
done
mkfs.ext4 -q -d "$root" disk.img 16G
echo "$recipe" >.complete
mkdir -p "$out"
mv vmlinuz-* initrd-* disk.img .complete "$out"
