package cryptfile

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestASparesFirstWriteWaitsForNoSync(t *testing.T) {
	disks := []*disk{newDisk(newRandom(1)), newDisk(newRandom(2))}
	must(t, MakeSpares([]Backing{disks[0], disks[1]}, testKeys(t), testGeneration))
	f := mustOpen(t, diskHolding(disks[0].durable))
	first, _ := f.Header()
	if second, has := mustOpen(t, diskHolding(disks[1].durable)).Header(); !has || first.File == second.File {
		t.Error("the spares have no durable headers of their own")
	}
	f.WasSpare()
	s := spyOn(f)
	for range 2 {
		mustWrite(t, f, randomBytes[:cell], f.Size())
		must(t, f.Watch().Sync(true))
	}
	if want := []string{"write 0 32", "fsync", "write 16 32", "fdatasync"}; !slices.Equal(s.calls, want) {
		t.Errorf("the calls were %q, want %q", s.calls, want)
	}
}

func TestAFailedSyncSpoilsABatchOfSpares(t *testing.T) {
	disks := []*disk{newDisk(newRandom(1)), newDisk(newRandom(2))}
	failNextSync(disks[1], 1)
	wantErr(t, "the batch", MakeSpares([]Backing{disks[0], disks[1]}, testKeys(t), testGeneration), unix.EIO)
}
