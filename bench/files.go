package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"
)

func withFile(path string, use func(*os.File) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(use(f), f.Close())
}

// eachFile opens every regular file under root.
func eachFile(root string, use func(*os.File) error) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		return withFile(path, use)
	})
}

func syncFileSystem(path string) error {
	return withFile(path, func(f *os.File) error { return unix.Syncfs(int(f.Fd())) })
}

// writeFile makes a synced file without holes or zeros.
func writeFile(path string, size int64) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	chunk := randomBytes(mib)
	for left := size; left > 0 && err == nil; left -= mib {
		_, err = f.Write(chunk[:min(left, mib)])
	}
	return errors.Join(err, f.Sync(), f.Close())
}

const treeFiles = 16

// writeTree fills dir with equal files, of size bytes in all.
func writeTree(dir string, size int64) error {
	err := os.MkdirAll(dir, 0o755)
	for i := 0; i < treeFiles && err == nil; i++ {
		err = writeFile(treeFile(dir, i), size/treeFiles)
	}
	return err
}

func treeFile(dir string, i int) string { return filepath.Join(dir, fmt.Sprint("file", i)) }

func readAll(f *os.File) error {
	buffer := make([]byte, mib)
	for {
		if _, err := f.Read(buffer); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// evict drops the site's plaintext and ciphertext from the page cache. Unlike
// drop_caches, it leaves the other contenders' pages alone.
func (s *site) evict() error {
	if err := s.sync(); err != nil {
		return err
	}
	return eachFile(s.home, func(f *os.File) error { return unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) })
}

// cachedBytes counts the site's plaintext and ciphertext in the page cache.
func (s *site) cachedBytes() (int64, error) {
	var total int64
	err := eachFile(s.home, func(f *os.File) error {
		info, err := f.Stat()
		if err != nil || info.Size() == 0 {
			return err
		}
		mapping, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
		if err != nil {
			return fmt.Errorf("map %s: %w", f.Name(), err)
		}
		page := os.Getpagesize()
		resident := make([]byte, (len(mapping)+page-1)/page)
		_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapping[0])), uintptr(len(mapping)), uintptr(unsafe.Pointer(&resident[0])))
		if errno != 0 {
			err = fmt.Errorf("mincore %s: %w", f.Name(), errno)
		}
		for _, state := range resident {
			total += int64(state&1) * int64(page)
		}
		return errors.Join(err, unix.Munmap(mapping))
	})
	return total, err
}
