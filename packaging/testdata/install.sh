# shellcheck shell=bash
# Runs in the sandbox, where there is no systemd: installs tdefs.deb, installs it
# again under live mounts, and removes it.

# Images that are built to be small tell dpkg to leave out manuals.
dpkg --no-triggers --path-include='*' --install tdefs.deb
[ "$(tdefs --version)" = 'tdefs version 1.2.3' ]
man --where tdefs
tdefs preload -- grep /usr/lib/tdefs/libtdefs.so /proc/self/maps

mkdir -p /etc/systemd/system/postgresql@15-shop.service.d
ln -s /usr/share/tdefs/postgresql-drop-in.conf /etc/systemd/system/postgresql@15-shop.service.d/tdefs.conf
# systemd-analyze only warns of a setting that it does not know.
complaints=$(systemd-analyze verify tdefs@15-shop.service postgresql@15-shop.service tdefs-docker-plugin.service 2>&1)
if grep tdefs <<<"$complaints"; then exit 1; fi
# The control: it does read the drop-in.
echo NoSuchSetting=1 >>/usr/share/tdefs/postgresql-drop-in.conf
systemd-analyze verify postgresql@15-shop.service 2>&1 | grep 'tdefs.conf.*NoSuchSetting'

# server MOUNTPOINT prints the program that serves a mount.
server() { readlink "/proc/$(tdefs status --quick --json "$1" | sed -n 's/^ *"pid": \([0-9]*\).*/\1/p')/exe"; }

(umask 077 && openssl rand -hex 32 >/etc/tdefs/key)
ours="$PWD/a \$(mount) \\n point" theirs=$PWD/theirs
mkdir "$ours" "$theirs"
cp /usr/bin/tdefs other-tdefs
tdefs init --key-file /etc/tdefs/key /var/lib/tdefs/ours
tdefs init --key-file /etc/tdefs/key /var/lib/tdefs/theirs
tdefs mount --key-file /etc/tdefs/key /var/lib/tdefs/ours "$ours"
./other-tdefs mount --key-file /etc/tdefs/key /var/lib/tdefs/theirs "$theirs"
exec 3>"$ours/open"
echo before >&3

dpkg --no-triggers --install tdefs.deb 3>&-
[ "$(server "$ours")" = /usr/bin/tdefs ]
[ "$(server "$theirs")" = "$PWD/other-tdefs" ]
echo after >&3
exec 3>&-

# Removing the package stops no mount, and deletes no volume and no key.
dpkg --no-triggers --purge tdefs
[ ! -e /usr/bin/tdefs ]
[ "$(cat "$ours/open")" = $'before\nafter' ]
[ -f /var/lib/tdefs/ours/keyring.json ]
[ -f /etc/tdefs/key ]
./other-tdefs unmount "$ours"
./other-tdefs unmount "$theirs"
