package fusefs_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"golang.org/x/sys/unix"
)

// The plain file system is the model: the same calls must leave the same bytes.
func TestAFileBehavesLikeAPlainOne(t *testing.T) {
	v := testenv.MountedVolume(t)
	plainPath := testenv.TempDir(t) + "/plain"
	random := rand.New(rand.NewPCG(1, 2))
	for range 4 {
		files := []*os.File{open(t, plainPath, os.O_RDWR|os.O_CREATE), open(t, v.Path("f"), os.O_RDWR|os.O_CREATE)}
		for range 150 {
			offset, length := random.Int64N(1<<random.IntN(21)), 1+random.Int64N(1<<random.IntN(21))
			op, data := random.IntN(8), pattern(byte(random.Uint32()), int(length))
			for _, f := range files {
				switch op {
				case 0:
					must(t, f.Truncate(offset))
				case 1:
					must(t, unix.Fallocate(int(f.Fd()), 0, offset, length))
				case 2:
					must(t, unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, length))
				case 3:
					must(t, unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length))
				default:
					writeAt(t, f, data, offset)
				}
			}
			if got, want := stat(t, v.Path("f")).Size, stat(t, plainPath).Size; got != want {
				t.Fatalf("size %d after operation %d, want %d", got, op, want)
			}
		}
		want, err := os.ReadFile(plainPath)
		must(t, err)
		wantContent(t, v.Path("f"), want)
		must(t, files[1].Close())
		remount(v)
		wantContent(t, v.Path("f"), want)
	}
}

func TestHolesAndAllocation(t *testing.T) {
	const mib = 1 << 20
	v := testenv.NewVolumeAt(t, testenv.LoopFS(t, "ext4", 64*mib, "-b", "4096").Dir+"/store")
	v.Mount()
	f := open(t, v.Path("f"), os.O_RDWR|os.O_CREATE)
	fd := int(f.Fd())
	wantSeek := func(from int64, whence int, want int64) {
		t.Helper()
		if got, err := unix.Seek(fd, from, whence); err != nil || got != want {
			t.Errorf("seek %d from %d = %d, %v; want %d", whence, from, got, err, want)
		}
	}
	used := func() int64 { return stat(t, f.Name()).Blocks * 512 }
	want := make([]byte, 8*mib)
	copy(want[2*mib:], pattern(1, mib))
	writeAt(t, f, want[2*mib:3*mib], 2*mib)
	must(t, f.Truncate(8*mib))
	wantSeek(0, unix.SEEK_HOLE, 0)
	wantSeek(0, unix.SEEK_DATA, 2*mib)
	_, err := unix.Seek(fd, 4*mib, unix.SEEK_DATA)
	wantError(t, "SEEK_DATA in the last hole", err, unix.ENXIO)

	before := used()
	must(t, unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 2*mib+mib/2, mib))
	clear(want[2*mib+mib/2:])
	wantSeek(2*mib, unix.SEEK_HOLE, 2*mib+mib/2)
	if freed := before - used(); freed < mib/2 {
		t.Errorf("a punch freed %d bytes", freed)
	}

	must(t, unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, 8*mib, 4*mib))
	if used() < 4*mib {
		t.Errorf("%d bytes are in use after allocating 4 MiB", used())
	}
	must(t, unix.Fallocate(fd, unix.FALLOC_FL_ZERO_RANGE, 2*mib+5, 10_000))
	clear(want[2*mib+5:][:10_000])
	must(t, unix.Fallocate(fd, unix.FALLOC_FL_ZERO_RANGE, 8*mib, 7))
	must(t, f.Close())
	remount(v)
	wantContent(t, v.Path("f"), append(want, make([]byte, 7)...))
}

func TestCopyFileRangeEncryptsAgain(t *testing.T) {
	v := testenv.MountedVolume(t)
	data := pattern(2, 300_001)
	must(t, os.WriteFile(v.Path("from"), data, 0o644))
	from, to := open(t, v.Path("from"), os.O_RDONLY), open(t, v.Path("to"), os.O_WRONLY|os.O_CREATE)
	for in, out := int64(3), int64(11); in < int64(len(data)); {
		n, err := unix.CopyFileRange(int(from.Fd()), &in, int(to.Fd()), &out, len(data), 0)
		if err != nil || n == 0 {
			t.Fatalf("copy_file_range = %d, %v", n, err)
		}
	}
	must(t, from.Close())
	must(t, to.Close())
	remount(v)
	wantContent(t, v.Path("to"), slices.Concat(make([]byte, 11), data[3:]))
}

func TestSharedMappings(t *testing.T) {
	v := testenv.MountedVolume(t)
	want := pattern(3, 20_001)
	f := open(t, v.Path("f"), os.O_RDWR|os.O_CREATE)
	must(t, f.Truncate(int64(len(want))))
	mapped, unmap := mapFile(t, int(f.Fd()), len(want))
	copy(mapped, want)
	wantContent(t, v.Path("f"), want)
	copy(want[5000:], "written")
	writeAt(t, f, []byte("written"), 5000)
	if !bytes.Equal(mapped, want) {
		t.Error("the mapping does not show a write")
	}
	must(t, f.Close())
	copy(mapped[19_000:], "after the close")
	copy(want[19_000:], "after the close")
	unmap()
	remount(v)
	wantContent(t, v.Path("f"), want)
}

// Such writes survive a power cut with no sync of their file.
func TestSynchronousWritesSurviveAPowerCut(t *testing.T) {
	for name, flags := range map[string]int{
		"O_SYNC": unix.O_SYNC, "O_DSYNC": unix.O_DSYNC, "O_DIRECT and O_DSYNC": unix.O_DIRECT | unix.O_DSYNC,
		"O_DIRECT and another file's sync": unix.O_DIRECT,
	} {
		t.Run(name, func(t *testing.T) {
			disk := testenv.LoopFS(t, "ext4", 32<<20)
			v := testenv.NewVolumeAt(t, disk.Dir+"/store")
			v.Mount()
			must(t, os.WriteFile(v.Path("f"), make([]byte, 64<<10), 0o644))
			remount(v)
			aligned, _ := mapFile(t, -1, 64<<10)
			copy(aligned, pattern(4, len(aligned)))
			f := open(t, v.Path("f"), os.O_RDWR|flags)
			writeAt(t, f, aligned, 0)
			if flags == unix.O_DIRECT {
				other := open(t, v.Path("other"), os.O_WRONLY|os.O_CREATE|os.O_SYNC)
				writeAt(t, other, []byte("checkpoint"), 0)
				must(t, other.Close())
			}
			must(t, disk.PowerCut())
			_ = f.Close()
			v.Kill()
			must(t, disk.Remount())
			v.Mount()
			wantContent(t, v.Path("f"), aligned)
		})
	}
}

func TestAFullDisk(t *testing.T) {
	for name, flags := range map[string]int{"buffered": 0, "direct": unix.O_DIRECT} {
		t.Run(name, func(t *testing.T) {
			disk := testenv.LoopFS(t, "ext4", 16<<20, "-b", "4096")
			v := testenv.NewVolumeAt(t, disk.Dir+"/store")
			v.Mount()
			must(t, os.WriteFile(v.Path("ballast"), make([]byte, 2<<20), 0o644))
			chunk, _ := mapFile(t, -1, 64<<10)
			copy(chunk, pattern(5, len(chunk)))
			f := open(t, v.Path("f"), os.O_WRONLY|os.O_CREATE|flags)
			var want []byte
			var err error
			for err == nil {
				var n int
				n, err = f.Write(chunk)
				want = append(want, chunk[:n]...)
			}
			wantError(t, "the write that did not fit", err, unix.ENOSPC)
			if size := stat(t, f.Name()).Size; size != int64(len(want)) || size%8192 != 0 {
				t.Errorf("size %d after %d bytes were accepted", size, len(want))
			}
			writeAt(t, f, chunk, 8192)
			copy(want[8192:], chunk)
			must(t, f.Sync())
			must(t, f.Close())
			remount(v)
			wantContent(t, v.Path("f"), want)

			must(t, os.Remove(v.Path("ballast")))
			// ext4 lets go of the blocks with its next commit.
			must(t, open(t, disk.Dir, os.O_RDONLY).Sync())
			must(t, os.WriteFile(v.Path("more"), chunk, 0o644))
		})
	}
}

func TestRefusedNewFilesHoldNoDescriptors(t *testing.T) {
	disk := testenv.LoopFS(t, "ext4", 16<<20, "-b", "4096")
	v := testenv.NewVolumeAt(t, disk.Dir+"/store")
	v.Mount()
	ballast := open(t, disk.Dir+"/ballast", os.O_WRONLY|os.O_CREATE)
	for offset := int64(0); unix.Fallocate(int(ballast.Fd()), 0, offset, 4096) == nil; {
		offset += 4096
	}
	must(t, unix.Prlimit(v.Pid(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 128, Max: 128}, nil))
	for i := range 200 {
		if err := os.WriteFile(v.Path(strconv.Itoa(i)), []byte("x"), 0o644); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("file %d: got %v, want ENOSPC", i, err)
		}
	}
}
