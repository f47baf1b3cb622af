package check

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/postgres"
	"github.com/tdefs/tdefs/internal/store"
)

// readers keeps the disk's queue filled: each header is one small read.
const readers = 16

// readHeaders checks every file, and returns the directories that hold a cluster.
func (c *checker) readHeaders(ctx context.Context) (clusters []string, err error) {
	scan := store.HeaderScan{Keys: c.keys, Readers: readers, FromDisk: true}
	err = scan.Run(ctx, c.store.Data(), func(e *store.Scanned) error {
		switch {
		case e.File != nil:
			c.checkFile(e)
			if e.Path == postgres.ControlFile || strings.HasSuffix(e.Path, "/"+postgres.ControlFile) {
				c.mu.Lock()
				defer c.mu.Unlock()
				clusters = append(clusters, path.Dir(path.Dir(e.Path)))
			}
		case errors.Is(e.Err, fs.ErrPermission):
			return failure.WithHint(fmt.Errorf("cannot check %s: %w", e.Path, e.Err), "run this as root")
		default:
			c.add(Finding{Path: e.Path, Kind: Unreadable, Detail: e.Err.Error()})
		}
		return nil
	})
	slices.Sort(clusters)
	return clusters, err
}

func (c *checker) checkFile(e *store.Scanned) {
	r, finding := e.Report, c.judge(e.Report, e.Err)
	if finding != nil {
		finding.Path = e.Path
		if finding.Kind == BadHeaderCopy && c.Repair {
			if err := c.repair(e.File); err != nil {
				finding.Detail += "; the repair failed: " + err.Error()
			} else {
				finding.Repaired = true
			}
		}
		c.add(*finding)
	}

	c.Meter.Add(0, 1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report.Files++
	c.report.Bytes += r.Size
	if r.HasHeader && (finding == nil || finding.Kind == BadHeaderCopy || finding.Kind == MissingGeneration) {
		c.report.Generations[r.Header.Generation]++
	}
}

// judge returns nil for a good file.
func (c *checker) judge(r cryptfile.Report, err error) *Finding {
	if err != nil {
		return &Finding{Kind: Unreadable, Detail: err.Error()}
	}
	if r.Err == nil && r.HasHeader {
		r.Err = c.checkPublicly(r.Header)
	}
	if r.Err != nil {
		return &Finding{Kind: kindOf(r.Err), Detail: r.Err.Error()}
	}
	for i, which := range []string{"first", "second"} {
		if fault := r.Copies[i]; errors.Is(fault, cryptfile.ErrNotEncrypted) {
			return &Finding{Kind: BadHeaderCopy, Detail: "the " + which + " copy of the header was overwritten"}
		} else if fault != nil {
			return &Finding{Kind: BadHeaderCopy, Detail: fmt.Sprintf("the %s copy of the header is bad (%v)", which, fault)}
		}
	}
	return nil
}

// checkPublicly holds a header against what is known of the volume without a key.
func (c *checker) checkPublicly(h cryptfile.Header) error {
	switch {
	case c.volumeID != nil && h.Volume != *c.volumeID:
		return fmt.Errorf("%w, %s", cryptfile.ErrOtherVolume, h.Volume)
	case c.generations != nil && !slices.Contains(c.generations, h.Generation):
		return fmt.Errorf("%w, %s", cryptfile.ErrMissingGeneration, h.Generation)
	}
	return nil
}

func kindOf(err error) Kind {
	switch {
	case errors.Is(err, cryptfile.ErrNotEncrypted):
		return NotEncrypted
	case errors.Is(err, cryptfile.ErrOtherVolume):
		return OtherVolume
	case errors.Is(err, cryptfile.ErrMissingGeneration):
		return MissingGeneration
	case errors.Is(err, cryptfile.ErrNewerFormat):
		return NewerFormat
	}
	return DamagedHeader
}

// repair restores the bad copy and leaves the file's times as they were: its content has not changed.
func (c *checker) repair(readOnly *os.File) error {
	before, err := readOnly.Stat()
	if err != nil {
		return err
	}
	// Through the descriptor, so that it is the very file that was inspected.
	self := fmt.Sprintf("/proc/self/fd/%d", readOnly.Fd())
	f, err := os.OpenFile(self, os.O_RDWR, 0)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	defer f.Close() //nolint:errcheck // Repair has synced it
	if _, err := cryptfile.Repair(cryptfile.OS(f), c.keys); err != nil {
		return err
	}
	if finding := c.judge(cryptfile.Inspect(cryptfile.OS(f), c.keys)); finding != nil {
		return errors.New(finding.Detail)
	}
	return os.Chtimes(self, time.Time{}, before.ModTime())
}
