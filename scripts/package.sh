#!/usr/bin/env bash
# Builds static binaries, and .deb and .rpm packages, with SHA256SUMS.
#
#   scripts/package.sh [--version 1.2.3] [--out DIR] [--arch amd64|arm64] [--format deb|rpm]
#
# By default: the version in internal/cli/version.go, ./dist, both architectures and both
# formats. It needs what scripts/build.sh needs, dpkg-deb for .deb and rpmbuild
# for .rpm, but not root.
set -euo pipefail
# shellcheck source=scripts/env.sh
. "$(dirname "$0")/env.sh"
umask 022
shopt -s nullglob

usage() {
	echo "package: $1" >&2
	echo "usage: $0 [--version 1.2.3] [--out DIR] [--arch amd64|arm64] [--format deb|rpm]" >&2
	exit 2
}

declare -A rpm_arch=([amd64]=x86_64 [arm64]=aarch64)
declare -A builder=([deb]=dpkg-deb [rpm]=rpmbuild)
version='' out=$TDEFS_SOURCE/dist arches=(amd64 arm64) formats=(deb rpm)
while [ $# -gt 0 ]; do
	case $1 in
	--version) version=${2:-} ;;
	--out) out=${2:-} ;;
	--arch) arches=("${2:-}") ;;
	--format) formats=("${2:-}") ;;
	*) usage "unknown argument $1" ;;
	esac
	[ -n "${2:-}" ] || usage "$1 needs a value"
	shift 2
done
[ -n "${rpm_arch[${arches[0]}]:-}" ] || usage "unknown architecture ${arches[0]}"
[ -n "${builder[${formats[0]}]:-}" ] || usage "unknown format ${formats[0]}"
[ -n "$version" ] || version=$(sed -n 's/^const release = "\(.*\)"$/\1/p' "$TDEFS_SOURCE/internal/cli/version.go")
version=${version#v}
[[ $version =~ ^[0-9][0-9A-Za-z.+~]*$ ]] || usage "a version starts with a digit and holds only letters, digits and . + ~"
for format in "${formats[@]}"; do
	command -v "${builder[$format]}" >/dev/null || usage "${builder[$format]} is missing: install it, or choose another --format"
done

mkdir -p "$out"
out=$(cd "$out" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$TDEFS_SOURCE"
mkdir "$work/out"
go run ./packaging/generate "$work/generated" "$version"

# lay_out ARCH TREE puts the files that both formats share where they are installed.
lay_out() {
	local binary=$work/out/tdefs-$version-linux-$1 tree=$2 share=$2/usr/share
	install -d "$tree/etc/tdefs" "$tree/var/lib/tdefs" "$share/man/man1"
	install -D "$binary" "$tree/usr/bin/tdefs"
	install -D -m 644 -t "$tree/usr/lib/systemd/system" packaging/systemd/*.service packaging/docker/*.service
	install -D -m 644 -t "$share/tdefs" packaging/systemd/*.conf packaging/prometheus/tdefs.rules.yml
	install -t "$tree/usr/bin" packaging/backup/tdefs-* packaging/patroni/tdefs-*
	install -D -m 644 packaging/needrestart.conf "$tree/etc/needrestart/conf.d/tdefs.conf"
	install -D -m 644 -t "$tree/usr/lib/tdefs" "$work/$1/libtdefs.so"
	install -D -m 644 LICENSE "$share/doc/tdefs/copyright"
	cp --parents --no-preserve=mode -t "$share/doc/tdefs" ./*.md docs/*.md
	gzip -9n <"$work/generated/tdefs.1" >"$share/man/man1/tdefs.1.gz"
	install -D -m 644 "$work/generated/tdefs.bash" "$share/bash-completion/completions/tdefs"
	install -D -m 644 "$work/generated/tdefs.fish" "$share/fish/vendor_completions.d/tdefs.fish"
}

build_deb() {
	local arch=$1 tree=$2 size
	install -D -m 644 "$work/generated/tdefs.zsh" "$tree/usr/share/zsh/vendor-completions/_tdefs"
	size=$(du -sk --apparent-size "$tree" | cut -f1)
	install -D packaging/after-install.sh "$tree/DEBIAN/postinst"
	install -D packaging/after-remove.sh "$tree/DEBIAN/postrm"
	echo /etc/needrestart/conf.d/tdefs.conf >"$tree/DEBIAN/conffiles"
	sed "s/@VERSION@/$version/; s/@ARCH@/$arch/; s/@SIZE@/$size/" packaging/deb/control >"$tree/DEBIAN/control"
	(cd "$tree" && find usr -type f -exec md5sum {} + | sort -k 2 >DEBIAN/md5sums)
	dpkg-deb --root-owner-group -Zgzip -z6 --build "$tree" "$work/out/tdefs_${version}_$arch.deb" >/dev/null
}

build_rpm() {
	local arch=${rpm_arch[$1]} tree=$2
	install -D -m 644 "$work/generated/tdefs.zsh" "$tree/usr/share/zsh/site-functions/_tdefs"
	# A spec cannot quote the checkout's path, which may hold spaces.
	cp packaging/after-*.sh packaging/rpm/tdefs.spec "$work"
	rpmbuild --quiet -bb --target "$arch-linux" --define "_topdir $work/rpm" --define "_dbpath $work/rpm/db" \
		--define '_binary_payload w6.gzdio' --define "tdefs_version $version" \
		--define "tdefs_tree $tree" --define "tdefs_packaging $work" "$work/tdefs.spec" >/dev/null
	mv "$work/rpm/RPMS/$arch/"*.rpm "$work/out"
}

for arch in "${arches[@]}"; do
	GOFLAGS="${GOFLAGS:-} -buildvcs=false" GOARCH=$arch TDEFS_VERSION=$version scripts/build.sh "$work/$arch" tdefs libtdefs.so
	mv "$work/$arch/tdefs" "$work/out/tdefs-$version-linux-$arch"
	for format in "${formats[@]}"; do
		lay_out "$arch" "$work/$format-$arch"
		"build_$format" "$arch" "$work/$format-$arch"
	done
done

cd "$work/out"
built=(*)
sha256sum "${built[@]}" >SHA256SUMS
mv "${built[@]}" SHA256SUMS "$out"
for file in "${built[@]}"; do
	echo "$out/$file"
done
