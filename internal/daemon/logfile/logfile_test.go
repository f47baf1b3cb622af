package logfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestSizeIsBoundedAndTheNewestLinesStay(t *testing.T) {
	const limit = 1000
	dir := t.TempDir()
	path := filepath.Join(dir, "log")
	var all strings.Builder
	for range 3 { // as over several mounts
		log, err := Open(path, limit)
		testenv.Must(t, err)
		for range 100 {
			line := fmt.Sprintf("line at %d\n", all.Len())
			all.WriteString(line)
			fmt.Fprint(log, line)
		}
		testenv.Must(t, log.Close())
		fmt.Fprintln(log, "dropped after Close")
	}
	older, err := os.ReadFile(path + ".1")
	testenv.Must(t, err)
	newer, err := os.ReadFile(path)
	testenv.Must(t, err)
	if entries, _ := os.ReadDir(dir); len(entries) != 2 || len(older) > limit || len(older) < limit/2 || len(newer) > limit {
		t.Errorf("%d files, of %d and %d bytes", len(entries), len(older), len(newer))
	}
	if !strings.HasSuffix(all.String(), "\n"+string(older)+string(newer)) {
		t.Errorf("the files are not the last lines:\n%s%s", older, newer)
	}
}

func TestOnlyARegularFileIsALog(t *testing.T) {
	dir := t.TempDir()
	testenv.Must(t, os.WriteFile(dir+"/target", nil, 0o600))
	testenv.Must(t, os.Symlink("target", dir+"/link"))
	testenv.Must(t, unix.Mkfifo(dir+"/fifo", 0o600))
	reader, err := os.OpenFile(dir+"/fifo", os.O_RDONLY|unix.O_NONBLOCK, 0)
	testenv.Must(t, err)
	defer reader.Close() //nolint:errcheck // only read
	for _, name := range []string{"link", "fifo", "absent/log"} {
		if log, err := Open(filepath.Join(dir, name), 1000); log != nil || err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}
