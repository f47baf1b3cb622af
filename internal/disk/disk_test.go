package disk

import (
	"fmt"
	"strings"
	"testing"
)

func TestShortage(t *testing.T) {
	for space, want := range map[Space]string{
		{Bytes: 1 << 40, FreeBytes: 64 << 20, Inodes: 1e6, FreeInodes: 100}: "<nil>",
		{Bytes: 1 << 40, FreeBytes: 63 << 20}:                               "only 63.0 MiB is free",
		{Bytes: 8 << 20, FreeBytes: 2 << 20}:                                "only 2.0 MiB is free",
		{Bytes: 1 << 40, FreeBytes: 1 << 39, Inodes: 1e6, FreeInodes: 99}:   "only 99 of 1000000 inodes",
		{Bytes: 1 << 40, FreeBytes: 1 << 39}:                                "<nil>",
		{}:                                                                  "<nil>",
	} {
		if got := fmt.Sprint(space.Shortage()); !strings.HasPrefix(got, want) {
			t.Errorf("%+v: got %q, want %q", space, got, want)
		}
	}
}

func TestNetwork(t *testing.T) {
	for fsType, want := range map[string]bool{
		"nfs": true, "nfs4": true, "cifs": true, "fuse.glusterfs": true,
		"ext4": false, "xfs": false, "btrfs": false, "overlay": false, "fuse.tdefs": false, "": false,
	} {
		if Network(fsType) != want {
			t.Errorf("Network(%q) is not %t", fsType, want)
		}
	}
}
