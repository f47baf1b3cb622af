#!/usr/bin/env bash
# Crashes real databases on tdefs and checks that no acknowledged commit is
# lost. Every fault hits a loop image made for the purpose, never a real disk.
#
#   scripts/torture.sh                          the whole plan
#   scripts/torture.sh -direct                  the plan for the direct path
#   scripts/torture.sh -only sqlite -crashes 5  a part of it
#   scripts/torture.sh -help                    the other flags
#
# The table goes to standard output. A failure leaves its logs, key and disk
# image in a directory that the report names. See docs/crash-safety.md.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/env.sh"

"$TDEFS_SOURCE/scripts/setup.sh" >&2
bin=$(mktemp -d)
trap 'rm -rf "$bin"' EXIT
chmod 755 "$bin" # PostgreSQL loads the library as its own user
(umask 022 && "$TDEFS_SOURCE/scripts/build.sh" "$bin" >&2)
CGO_ENABLED=0 go -C "$TDEFS_SOURCE" build -buildvcs=false -o "$bin/" ./internal/dev/torture/cmd/torture

gocryptfs=$(PATH=$TDEFS_TOOLS/gocryptfs/bin:$PATH command -v gocryptfs || echo gocryptfs)
# In a mount namespace of its own, even a killed run leaves nothing mounted.
as_root env PATH="$PATH" TDEFS_TOOLS="$TDEFS_TOOLS" unshare --mount \
	"$bin/torture" -tdefs "$bin/tdefs" -library "$bin/libtdefs.so" -gocryptfs "$gocryptfs" "$@"
