package csi_test

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tdefs/tdefs/internal/dev/csirig"
	"github.com/tdefs/tdefs/internal/dev/loopfs"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// fill appends to a file until a write fails with ENOSPC, and checks that the
// file then has about the claim's size, all of which can be synced.
func fill(t *testing.T, c csirig.Claim) {
	t.Helper()
	f, err := os.OpenFile(c.Target+"/filler", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	testenv.Must(t, err)
	defer f.Close() //nolint:errcheck // synced below
	for chunk := make([]byte, 256<<10); err == nil; {
		_, err = f.Write(chunk)
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("the last write: %v", err)
	}
	testenv.Must(t, f.Sync())
	info, err := f.Stat()
	testenv.Must(t, err)
	if info.Size() > c.Size || info.Size() < c.Size*97/100-4<<20 {
		t.Fatalf("a claim of %d MiB took %d MiB", c.Size>>20, info.Size()>>20)
	}
	usage, err := c.Bytes()
	testenv.Must(t, err)
	if usage.GetTotal() != c.Size || usage.GetUsed() < info.Size() || usage.GetUsed()+usage.GetAvailable() != c.Size {
		t.Errorf("a full claim of %d bytes has the statistics %v", c.Size, usage)
	}
}

func TestTheSizeIsEnforcedAndGrows(t *testing.T) {
	d := csirig.Running(t)
	c := d.Published("db")
	writeRow(t, c.Target)
	fill(t, c)
	checkProblems(t, c, "NearlyFull")
	// A full volume must mount again, and still have its limit.
	testenv.Must(t, errors.Join(c.Unpublish(), c.Publish()))
	fill(t, c)
	// The first step stays within the smallest file system, and the second enlarges it.
	for _, c.Size = range []int64{40 << 20, 220 << 20} {
		testenv.Must(t, errors.Join(c.Expand(), c.Expand()))
		fill(t, c)
	}
	smaller := c
	smaller.Size = 1 << 20
	testenv.Must(t, smaller.Expand())
	fill(t, c)
	checkRow(t, c.Target)
}

// onOwnDisk returns a running driver whose root is a file system of the test's own.
func onOwnDisk(t *testing.T) (*csirig.Driver, *loopfs.FS) {
	disk := testenv.LoopFS(t, loopfs.Ext4, 512<<20)
	d := csirig.New(t)
	d.Root = disk.Dir + "/root"
	d.Start()
	return d, disk
}

func TestAFullNodeHarmsNoVolume(t *testing.T) {
	d, disk := onOwnDisk(t)
	c := d.Published("db")
	refused(t, d.Claim("second").Create(), codes.ResourceExhausted, "is free")
	larger := c
	larger.Size = 1 << 30
	refused(t, larger.Expand(), codes.ResourceExhausted, "is free")

	testenv.Try(t, "fallocate", "--length", "1G", disk.Dir+"/ballast")
	testenv.Try(t, "dd", "if=/dev/zero", "of="+disk.Dir+"/rest", "bs=64k", "conv=fsync")
	writeRow(t, c.Target)
	fill(t, c)
	testenv.Must(t, errors.Join(c.Unpublish(), c.Publish()))
	checkRow(t, c.Target)
	testenv.Must(t, errors.Join(c.Unpublish(), c.Delete()))
	checkNothingLeft(t, d)
}
