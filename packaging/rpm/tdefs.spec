# scripts/package.sh builds this, and defines tdefs_version, tdefs_tree (the
# files, laid out as installed) and tdefs_packaging.

# The binary is finished, and may be for another architecture: leave it alone.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

Name: tdefs
Version: %{tdefs_version}
Release: 1
Summary: Transparent data encryption for databases
License: Apache-2.0
Requires: fuse3
Recommends: procps-ng, rsync
AutoReqProv: no

%description
tdefs is a FUSE file system that sits beneath an unmodified database
and encrypts what it stores.

%install
cp -a '%{tdefs_tree}/.' '%{buildroot}'

%post -f %{tdefs_packaging}/after-install.sh

%postun -f %{tdefs_packaging}/after-remove.sh

%files
%dir /etc/tdefs
%dir /var/lib/tdefs
/usr/bin/tdefs*
/usr/lib/systemd/system/*
/usr/lib/tdefs
/usr/share/tdefs
%config(noreplace) /etc/needrestart/conf.d/tdefs.conf
/usr/share/bash-completion/completions/tdefs
/usr/share/zsh/site-functions/_tdefs
/usr/share/fish/vendor_completions.d/tdefs.fish
%doc /usr/share/man/man1/tdefs.1.gz
%doc /usr/share/doc/tdefs
