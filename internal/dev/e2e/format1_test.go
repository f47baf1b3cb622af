package e2e

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

// The sample holds a store of format 1 for each cipher, made by makeSample.
// Every release must open it, so never make it again or change what is
// expected of it. A new format gets a sample of its own.
const (
	sampleArchive    = "testdata/format1.tar.gz"
	sampleKey        = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
	samplePassphrase = "correct horse, façade ☃"
	sampleHole       = 1 << 20
)

var (
	writeSample = flag.Bool("write-sample", false, "make "+sampleArchive+" if it does not exist")
	sampleTime  = time.Date(2020, 2, 29, 12, 0, 0, 0, time.UTC)
	sampleSizes = []int{0, 1, 15, 16, 17, 8191, 8192, 8193, 20001}
)

// sampleText returns n bytes that depend on the name and do not repeat.
func sampleText(name string, n int) []byte {
	var text []byte
	for i := 0; len(text) < n; i++ {
		text = fmt.Appendf(text, "%x\n", sha256.Sum256(fmt.Append(nil, name, i)))
	}
	return text[:n]
}

// sampleFiles returns the contents of the sample's regular files.
func sampleFiles() map[string][]byte {
	files := map[string][]byte{
		"allocated":       make([]byte, 30000),
		"emptied":         nil,
		"holes":           make([]byte, 2*sampleHole),
		"punched":         sampleText("punched", 20000),
		"shrunk":          sampleText("shrunk", 1003),
		"zeros":           make([]byte, 100),
		"dir/naïve name":  sampleText("naïve", 50),
		"dir/hard link":   sampleText("size-17", 17),
		"next generation": sampleText("next", 9000),
	}
	copy(files["holes"][sampleHole+5:], sampleText("holes", 100))
	clear(files["punched"][1001:17003])
	for _, size := range sampleSizes {
		name := fmt.Sprint("size-", size)
		files[name] = sampleText(name, size)
	}
	return files
}

type sample struct{ dir, keyFile, passphraseFile string }

func newSample(t *testing.T) sample {
	dir := testenv.TempDir(t)
	s := sample{dir: dir, keyFile: dir + "/key", passphraseFile: dir + "/passphrase"}
	must(t, os.WriteFile(s.keyFile, []byte(sampleKey), 0o600))
	must(t, os.WriteFile(s.passphraseFile, []byte(samplePassphrase), 0o600))
	return s
}

func unpackSample(t *testing.T) sample {
	s := newSample(t)
	testenv.Run(t, "tar", "-xpzf", sampleArchive, "-C", s.dir)
	return s
}

func TestFormat1OpensWhole(t *testing.T) {
	if *writeSample && !exists(sampleArchive) {
		makeSample(t)
	}
	t.Parallel()
	s := unpackSample(t)
	for _, cipher := range ciphers {
		t.Run(cipher, func(t *testing.T) {
			store, exported := filepath.Join(s.dir, cipher), filepath.Join(testenv.TempDir(t), "out")
			testenv.Tdefs(t, "check", "--key-file", s.keyFile, store)
			testenv.Tdefs(t, "export", "--passphrase-file", s.passphraseFile, store, exported)
			expectSample(t, exported)

			v := testenv.OpenVolume(t, store, s.keyFile)
			v.Mount()
			expectSample(t, v.Dir)
			// It can be written too, and what was cut off a file stays gone.
			must(t, os.Truncate(v.Path("shrunk"), 2000))
			v.Unmount()
			v.Mount()
			if want := append(sampleFiles()["shrunk"], make([]byte, 997)...); !bytes.Equal(readFile(t, v.Path("shrunk")), want) {
				t.Error("a shrunk file did not grow with zeros")
			}
			v.Unmount()
		})
	}
}

func expectSample(t *testing.T, dir string) {
	t.Helper()
	files := sampleFiles()
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		name := strings.TrimPrefix(path, dir+"/")
		if want, ok := files[name]; !ok || !bytes.Equal(readFile(t, path), want) {
			t.Errorf("%s is unexpected, or has the wrong contents", path)
		}
		if stat := lstat(t, path); stat.Mode&0o7777 != 0o640 || stat.Mtim.Sec != sampleTime.Unix() {
			t.Errorf("%s has mode %o and time %d", path, stat.Mode, stat.Mtim.Sec)
		}
		delete(files, name)
		return nil
	}))
	for name := range files {
		t.Errorf("%s is missing from %s", name, dir)
	}
	if a, b := lstat(t, dir+"/size-17"), lstat(t, dir+"/dir/hard link"); a.Ino != b.Ino || a.Nlink != 2 {
		t.Errorf("the hard link in %s is broken", dir)
	}
	if target, err := os.Readlink(dir + "/dir/symbolic link"); target != "../size-8193" {
		t.Errorf("the symbolic link in %s leads to %q: %v", dir, target, err)
	}
	if used := lstat(t, dir+"/holes").Blocks * 512; used >= sampleHole {
		t.Errorf("%s/holes takes %d bytes", dir, used)
	}
}

func makeSample(t *testing.T) {
	s := newSample(t)
	for _, cipher := range ciphers {
		v := testenv.OpenVolume(t, filepath.Join(s.dir, cipher), s.keyFile)
		testenv.Tdefs(t, append(append([]string{"init", "--key-file", s.keyFile}, testenv.CipherArgs(cipher)...), v.Store)...)
		testenv.Tdefs(t, "key", "add", "--key-file", s.keyFile, "--new-passphrase-file", s.passphraseFile, "--name", "typed", v.Store)
		v.Mount()
		fillSample(t, v)
		for name := range sampleFiles() {
			must(t, errors.Join(os.Chmod(v.Path(name), 0o640), os.Chtimes(v.Path(name), sampleTime, sampleTime)))
		}
		v.Unmount()
	}
	testenv.Run(t, "tar", append([]string{"-czf", sampleArchive, "--sparse", "--numeric-owner", "--sort=name", "-C", s.dir}, ciphers...)...)
}

// fillSample reaches each file's contents by the way that its name says.
func fillSample(t *testing.T, v *testenv.Volume) {
	files := sampleFiles()
	write := func(name string, offset int64, data []byte, then func(*os.File) error) {
		f, err := os.Create(v.Path(name))
		must(t, err)
		_, err = f.WriteAt(data, offset)
		must(t, errors.Join(err, then(f), f.Close()))
	}
	plainly := func(name string) { write(name, 0, files[name], (*os.File).Sync) }

	must(t, os.Mkdir(v.Path("dir"), 0o750))
	for _, size := range sampleSizes {
		plainly(fmt.Sprint("size-", size))
	}
	plainly("zeros")
	plainly("dir/naïve name")
	must(t, os.Link(v.Path("size-17"), v.Path("dir/hard link")))
	must(t, os.Symlink("../size-8193", v.Path("dir/symbolic link")))
	write("allocated", 0, nil, func(f *os.File) error { return unix.Fallocate(int(f.Fd()), 0, 0, 30000) })
	write("emptied", 0, sampleText("emptied", 100), func(f *os.File) error { return f.Truncate(0) })
	write("shrunk", 0, sampleText("shrunk", 5000), func(f *os.File) error { return f.Truncate(1003) })
	write("holes", sampleHole+5, sampleText("holes", 100), func(f *os.File) error { return f.Truncate(2 * sampleHole) })
	write("punched", 0, sampleText("punched", 20000), func(f *os.File) error {
		return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 1001, 16002)
	})
	testenv.Tdefs(t, "key", "rotate", "--key-file", v.KeyFile, v.Store)
	plainly("next generation")
}
