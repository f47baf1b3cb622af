#!/bin/sh
# Run by the packages after they are removed. It stops no volume: that would
# stop the database on it.
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
