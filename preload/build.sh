#!/usr/bin/env bash
# Compiles the library.
#
#   preload/build.sh OUTPUT [COMPILER_FLAGS...]
#
# CC names the compiler, and so the architecture and the libc.
set -euo pipefail
output=${1:?usage: preload/build.sh OUTPUT [COMPILER_FLAGS...]}
shift
src=$(dirname "$0")/src
cc=${CC:-cc}

case $("$cc" -dumpmachine) in
x86_64*) engines=("$src"/*_amd64.c) ;;
aarch64*) engines=("$src"/*_arm64.c) ;;
*)
	echo "build: the library is for amd64 and arm64 only" >&2
	exit 1
	;;
esac

# cipher.c wipes only so much stack. Before 2.34, glibc has dlsym in libdl; musl takes the name for its own.
libdl=()
if echo '#include <features.h>' | "$cc" -dM -E - | grep __GLIBC__ >/dev/null; then
	libdl=("-Wl,--push-state,--no-as-needed" -l:libdl.so.2 "-Wl,--pop-state")
fi
"$cc" -std=gnu11 -O2 -D_GNU_SOURCE -fPIC -shared -fvisibility=hidden -fstack-protector-strong \
	-Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wstack-usage=1664 -Werror \
	-Wl,-z,now,-z,relro,-z,noexecstack,-z,nodelete "$@" -o "$output" \
	"$src"/{cipher,lease,request,span,direct,wrap_io,wrap_fds}.c "${engines[@]}" "${libdl[@]}"
