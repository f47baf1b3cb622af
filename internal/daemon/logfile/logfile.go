// Package logfile is a log of bounded size that never fails its writer: a
// daemon must go on serving when the disk is full.
package logfile

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"

	"golang.org/x/sys/unix"
)

// Log appends to NAME. When that would pass the limit, it becomes NAME.1 and
// replaces the file of that name. Crash reports go to the log too, so a
// process should have only one. It is safe for concurrent use.
type Log struct {
	name  string
	limit int64

	mu   sync.Mutex // guards the fields below
	dir  *os.File   // nil once closed
	file *os.File   // nil while it cannot be opened
	torn bool       // the last line was cut short
}

// Open returns the log at path, whose directory must exist. It follows no
// link in the last component. If the error is ENOSPC or EDQUOT, the Log is
// usable too, and starts to keep lines once there is room.
func Open(path string, limit int64) (*Log, error) {
	dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot open the log: %w", err)
	}
	l := &Log{name: filepath.Base(path), limit: limit, dir: dir}
	if err = l.open(); err == nil {
		return l, nil
	}
	if err != unix.ENOSPC && err != unix.EDQUOT { //nolint:errorlint // straight from the system call
		_ = l.Close()
		l = nil
	}
	return l, fmt.Errorf("cannot open the log %s: %w", path, err)
}

func (l *Log) open() error {
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_APPEND | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
	fd, err := unix.Openat(int(l.dir.Fd()), l.name, flags, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), l.name)
	// Rotation would rename a device such as /dev/null.
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return fmt.Errorf("%s is not a regular file", l.name)
	}
	l.setFile(file)
	return nil
}

func (l *Log) setFile(file *os.File) {
	_ = debug.SetCrashOutput(file, debug.CrashOptions{}) // fails only without a free descriptor
	if l.file != nil {
		_ = l.file.Close()
	}
	l.file = file
}

// Write appends one line. What cannot be written is dropped, without an error.
func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dir == nil || l.file == nil && l.open() != nil {
		return len(line), nil
	}
	if info, err := l.file.Stat(); err == nil && info.Size()+int64(len(line)) > l.limit {
		l.rotate()
	}
	if l.file == nil {
		return len(line), nil
	}
	text := line
	if l.torn {
		text = append([]byte{'\n'}, line...)
	}
	if n, _ := l.file.Write(text); n > 0 {
		l.torn = text[n-1] != '\n'
	}
	return len(line), nil
}

func (l *Log) rotate() {
	l.torn = false
	if dir := int(l.dir.Fd()); unix.Renameat(dir, l.name, dir, l.name+".1") != nil {
		_ = l.file.Truncate(0) // the bound matters more than the old lines
	}
	l.setFile(nil)
	_ = l.open() // the next Write tries again
}

// Close releases the log. Later lines are dropped.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dir == nil {
		return nil
	}
	l.setFile(nil)
	dir := l.dir
	l.dir = nil
	return dir.Close()
}
