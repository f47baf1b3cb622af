#!/bin/sh
# Run by the packages after an install or an upgrade. It hands each mount that
# the replaced tdefs serves to the new one. It restarts nothing, and a mount that
# cannot be handed over carries on as it was.
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi

# Mounts of other users, of containers and of another copy of tdefs are not the package's.
findmnt --raw --noheadings --types fuse.tdefs --options user_id=0 --output TARGET | while read -r escaped; do
	point=$(env printf '%b' "$escaped")
	pid=$(/usr/bin/tdefs status --quick --json "$point" 2>/dev/null | sed -n 's/^ *"pid": *\([0-9]*\).*/\1/p')
	[ "$(readlink "/proc/$pid/ns/mnt")" = "$(readlink /proc/self/ns/mnt)" ] || continue
	case $(readlink "/proc/$pid/exe") in
	/usr/bin/tdefs*' (deleted)')
		/usr/bin/tdefs reload "$point" </dev/null || echo "tdefs: $escaped stays with the earlier version" >&2
		;;
	esac
done
exit 0
