package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
)

// openEarlier opens the backup that a new one in dir is to share files with.
func openEarlier(earlier, dir string) (*Backup, error) {
	nearest, err := nearestExisting(dir)
	if err != nil {
		return nil, err
	}
	b, err := Open(earlier)
	if err != nil {
		return nil, err
	}
	from, fromErr := mount.Containing(earlier)
	to, toErr := mount.Containing(nearest)
	switch err = errors.Join(fromErr, toErr); {
	case err != nil:
	case b.fault != nil:
		err = failure.New(failure.Failed, "%s is not a whole backup: %s", earlier, b.fault).WithHint("name another, or leave --incremental out")
	case from.ID != to.ID:
		err = failure.New(failure.Failed, "%s and %s are on different mounts, so they cannot share files", earlier, dir).
			WithHint("put the new backup beside the earlier one, or leave --incremental out")
	case mount.Within(nearest, b.path):
		err = fmt.Errorf("%s lies inside the backup %s", dir, earlier)
	default:
		b.entries = nil // only the files themselves count
		return b, nil
	}
	return nil, errors.Join(err, b.Close())
}

// linkToEarlier makes e a link to the earlier backup's file, if that has the same
// bytes. Size and time only tell which files are worth comparing: clocks are
// coarse and can be set, and the earlier copy may have rotted since it was made.
func (sc *storeCopy) linkToEarlier(ctx context.Context, e *entry, content io.ReaderAt, st *unix.Stat_t) (linked bool, err error) {
	if sc.earlier == nil {
		return false, nil
	}
	i := slices.IndexFunc(sc.earlier.Volumes, func(v Volume) bool { return v.ID == sc.source.volume.ID })
	if i < 0 {
		return false, nil
	}
	old, err := sc.earlier.root.OpenFile(path.Join(storeDir(i), sc.inStore(e)), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false, nil // what cannot be shared is copied
	}
	defer old.Close() //nolint:errcheck // only read
	var was unix.Stat_t
	if unix.Fstat(int(old.Fd()), &was) != nil || typeOf(&was) != regular || was.Size != st.Size || was.Mtim.Sec != st.Mtim.Sec ||
		was.Dev == st.Dev && was.Ino == st.Ino { // a link to the live file would go on changing
		return false, nil
	}

	copied, counted := fromDisk(old), int64(0)
	e.Size, e.SHA256, err = stream(ctx, content, st.Size, func(piece []byte, offset int64) error {
		if !holds(copied, piece, offset) {
			return errDiffers
		}
		counted += int64(len(piece))
		sc.Meter.Add(int64(len(piece)), 0)
		return nil
	})
	if err == nil && e.Size == was.Size {
		if err = sc.out.linkOpen(old, string(e.Path)); err == nil {
			sc.shared.Add(e.Size)
			return true, nil
		}
	}
	sc.Meter.Add(-counted, 0)
	// A file can have only so many links, and one that was deleted just now can get none.
	if errors.Is(err, errDiffers) || errors.Is(err, unix.EMLINK) || errors.Is(err, unix.ENOENT) {
		err = nil
	}
	return false, err
}

// fromDisk returns a reader of what the disk holds of a backup's file, which is
// what counts, and may not be what the page cache holds.
func fromDisk(f *os.File) io.ReaderAt {
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) // only advice
	return cryptfile.OS(f)
}
