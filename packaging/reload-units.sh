#!/bin/sh
# Run by the packages after they change the units. It restarts no volume: that
# would stop the database on it.
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
