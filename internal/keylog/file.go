package keylog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/flock"
	"github.com/tdefs/tdefs/internal/store"
)

// The log's files, in a store's top directory.
const (
	Name    = "key.log"
	OldName = Name + ".1"
)

const (
	// maxFileSize is the size at which the log replaces the one under OldName.
	maxFileSize = 4 << 20
	lockTimeout = time.Minute
	// maxOpens bounds how often a writer finds that another has just rotated the log.
	maxOpens = 10
)

// appendTo adds whole lines to a store's log, durably.
func appendTo(path string, lines []byte) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // only read
	for range maxOpens {
		f, err := openRegular(dir, Name, unix.O_RDWR|unix.O_APPEND|unix.O_CREAT)
		if err != nil {
			return err
		}
		written, err := appendOrRotate(dir, f, lines)
		if err = errors.Join(err, f.Close()); written || err != nil {
			return err
		}
	}
	return fmt.Errorf("%s/%s keeps being replaced", path, Name)
}

// openRegular follows no link and waits for no FIFO, since the store's owner
// may have put either there for root to find.
func openRegular(dir *os.File, name string, flag int) (*os.File, error) {
	f, err := store.OpenAt(dir, name, flag|unix.O_NONBLOCK|unix.O_NOCTTY, 0o600)
	if errors.Is(err, unix.ELOOP) {
		return nil, fmt.Errorf("%s/%s is a symbolic link, and tdefs follows none in a store", dir.Name(), name)
	} else if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", f.Name())
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// appendOrRotate reports false if the log must be opened again.
func appendOrRotate(dir, f *os.File, lines []byte) (written bool, err error) {
	if err := flock.Wait(context.Background(), f, lockTimeout); err != nil {
		return false, fmt.Errorf("cannot lock %s: %w", f.Name(), err)
	}
	var file, named, parent unix.Stat_t
	dirFD := int(dir.Fd())
	if err := errors.Join(unix.Fstat(int(f.Fd()), &file), unix.Fstat(dirFD, &parent)); err != nil {
		return false, err
	}
	if unix.Fstatat(dirFD, Name, &named, unix.AT_SYMLINK_NOFOLLOW) != nil || named.Ino != file.Ino {
		return false, nil
	}
	// A file with a second name may be a backup's, or no log at all.
	if file.Nlink > 1 || file.Size > 0 && file.Size+int64(len(lines)) >= maxFileSize {
		return false, rotate(dirFD)
	}
	if file.Size == 0 {
		// A log that root starts must not shut the store's owner out. Others
		// cannot give a file away.
		_ = f.Chown(int(parent.Uid), int(parent.Gid))
	} else if last := make([]byte, 1); !readsAt(f, last, file.Size-1) || last[0] != '\n' {
		// A crash or a full disk tore the last line, which must not spoil this one.
		lines = append([]byte{'\n'}, lines...)
	}
	if _, err := f.Write(lines); err != nil {
		return false, err
	}
	if err := f.Sync(); err != nil || file.Size > 0 {
		return true, err
	}
	return true, dir.Sync()
}

func readsAt(f *os.File, p []byte, offset int64) bool {
	_, err := f.ReadAt(p, offset)
	return err == nil
}

func rotate(dirFD int) error {
	if err := unix.Renameat(dirFD, Name, dirFD, OldName); err != nil {
		return fmt.Errorf("cannot rename %s to %s: %w", Name, OldName, err)
	}
	return nil
}

// Read returns the records in a store's directory, oldest first, and the number
// of lines that are not records. Of a file past the size limit it reads only the end.
func Read(path string) (records []Record, damaged int, err error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, 0, fmt.Errorf("cannot read the key log: %w", err)
	}
	defer dir.Close() //nolint:errcheck // only read
	records = []Record{}
	for _, name := range []string{OldName, Name} {
		text, err := readEnd(dir, name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, 0, fmt.Errorf("cannot read the key log: %w", err)
		}
		for line := range bytes.Lines(text) {
			var r Record
			if json.Unmarshal(line, &r) == nil && r.Event != "" {
				records = append(records, r)
			} else if len(bytes.TrimSpace(line)) > 0 {
				damaged++
			}
		}
	}
	return records, damaged, nil
}

func readEnd(dir *os.File, name string) ([]byte, error) {
	f, err := openRegular(dir, name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // only read
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(f, max(0, size-maxFileSize), maxFileSize))
}
