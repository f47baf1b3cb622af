// Package keyscan looks for a volume's keys in a process that a test has
// started. It only reads a keyring, a key file and /proc.
package keyscan

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/keysource"
	"github.com/tdefs/tdefs/internal/proc"
	"github.com/tdefs/tdefs/keys"
)

// CurrentKey returns the key of a keyring's current generation.
func CurrentKey(t testing.TB, path, keyFile string) []byte {
	t.Helper()
	keyring, err := keys.Load(path)
	testenv.Must(t, err)
	unlocked, err := keysource.Source{KeyFile: keyFile}.Unlock(t.Context(), keyring)
	testenv.Must(t, err)
	key, _ := unlocked.Set().Key(unlocked.Current())
	return key
}

// Holds reports whether key is anywhere in a process's private memory.
func Holds(t testing.TB, pid int, key []byte) bool {
	t.Helper()
	maps, err := os.ReadFile(proc.Path(pid, "maps"))
	testenv.Must(t, err)
	memory, err := os.Open(proc.Path(pid, "mem"))
	testenv.Must(t, err)
	defer memory.Close() //nolint:errcheck // only read
	for line := range strings.Lines(string(maps)) {
		var start, end int64
		var access string
		if n, _ := fmt.Sscanf(line, "%x-%x %s", &start, &end, &access); n < 3 || access != "rw-p" {
			continue
		}
		region := make([]byte, end-start)
		_, err := memory.ReadAt(region, start)
		testenv.Must(t, err)
		if bytes.Contains(region, key) {
			return true
		}
	}
	return false
}
