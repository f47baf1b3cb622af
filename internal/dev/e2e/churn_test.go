package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A churner creates, appends to, renames and removes files in a directory of its
// own, and compares each with a model before it goes.
type churner struct {
	dir    string
	random *rand.Rand
	files  [12]*churnFile // by name
	steps  int
}

type churnFile struct {
	*os.File
	content []byte
}

func (c *churner) path(name int) string {
	return filepath.Join(c.dir, fmt.Sprint(name%2), fmt.Sprint(name))
}

func (c *churner) run(ctx context.Context) error {
	err := errors.Join(os.MkdirAll(filepath.Dir(c.path(0)), 0o755), os.Mkdir(filepath.Dir(c.path(1)), 0o755))
	for ; err == nil && ctx.Err() == nil; c.steps++ {
		err = c.step(c.random.IntN(len(c.files)), c.random.IntN(len(c.files)))
	}
	for name, file := range c.files {
		content, readErr := os.ReadFile(c.path(name))
		if file == nil && !errors.Is(readErr, os.ErrNotExist) || file != nil && !bytes.Equal(content, file.content) {
			err = errors.Join(err, fmt.Errorf("%s is not what it should be", c.path(name)), readErr)
		}
		err = errors.Join(err, file.retire())
	}
	return errors.Join(err, os.RemoveAll(c.dir))
}

func (c *churner) step(a, b int) error {
	file := c.files[a]
	if file == nil {
		created, err := os.OpenFile(c.path(a), os.O_RDWR|os.O_APPEND|os.O_CREATE|os.O_EXCL, 0o644)
		if err == nil {
			c.files[a] = &churnFile{File: created}
		}
		return err
	}
	switch choice := c.random.IntN(8); {
	case choice == 0:
		c.files[a] = nil
		return errors.Join(unix.Unlink(c.path(a)), c.append(file), file.retire())
	case choice == 1 && a != b:
		replaced := c.files[b]
		c.files[a], c.files[b] = nil, file
		return errors.Join(unix.Rename(c.path(a), c.path(b)), replaced.retire())
	case choice == 2 && c.files[b] != nil:
		c.files[a], c.files[b] = c.files[b], file
		return unix.Renameat2(unix.AT_FDCWD, c.path(a), unix.AT_FDCWD, c.path(b), unix.RENAME_EXCHANGE)
	case choice == 3:
		dir := filepath.Join(c.dir, "dir")
		link := filepath.Join(dir, "link")
		return errors.Join(unix.Mkdir(dir, 0o755), unix.Link(c.path(a), link), unix.Unlink(link), unix.Rmdir(dir))
	}
	return c.append(file)
}

func (c *churner) append(file *churnFile) error {
	data := make([]byte, 1+c.random.IntN(20_000))
	_, _ = rand.NewChaCha8([32]byte{byte(c.steps), byte(c.steps >> 8)}).Read(data) // it never fails
	file.content = append(file.content, data...)
	_, err := file.Write(data)
	return err
}

// retire reads the file from the server and closes it. It accepts nil.
func (f *churnFile) retire() error {
	if f == nil {
		return nil
	}
	err := unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
	content := make([]byte, len(f.content)+1)
	if n, readErr := f.ReadAt(content, 0); !bytes.Equal(content[:n], f.content) {
		err = errors.Join(fmt.Errorf("the file made as %s has %d bytes, want %d, or wrong ones", f.Name(), n, len(f.content)), readErr)
	}
	return errors.Join(err, f.Close())
}
