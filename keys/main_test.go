package keys

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func TestMain(m *testing.M) {
	if os.Getenv(stepVariable) != "" {
		os.Exit(m.Run()) // about to be killed, so it must make nothing to clean up
	}
	testenv.Main(m)
}

var (
	alice = FileKey([32]byte{'a'})
	bob   = FileKey([32]byte{'b'})
	carol = FileKey([32]byte{'c'})
)

// must returns a value that only a broken test set-up could fail to give.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newKeyring saves a keyring in dir whose slot "default" opens with the secret.
func newKeyring(t testing.TB, dir string, secret *Secret) *Unlocked {
	t.Helper()
	path := filepath.Join(dir, "keyring.json")
	u, err := New(t.Context(), path, blockcipher.AES256XTS, secret)
	testenv.Must(t, err)
	testenv.Must(t, u.Save(path))
	return u
}

func unlockFile(t testing.TB, path string, secret *Secret) (*Unlocked, error) {
	k, err := Load(path)
	if err != nil {
		return nil, err
	}
	return k.Unlock(t.Context(), secret)
}

func mustUnlock(t testing.TB, path string, secret *Secret) *Unlocked {
	t.Helper()
	u, err := unlockFile(t, path, secret)
	testenv.Must(t, err)
	return u
}

func addGeneration(e *Edit) error {
	_, err := e.Rotate()
	return err
}

func rotate(t testing.TB, u *Unlocked) ID {
	t.Helper()
	testenv.Must(t, u.Update(t.Context(), addGeneration, nil))
	return u.Current()
}

// cheapPassphrases spares a test the real cost of Argon2.
func cheapPassphrases(t testing.TB) {
	saved := defaultCost
	defaultCost = argon2Cost{MemoryKiB: 8, Passes: 1, Lanes: 1}
	t.Cleanup(func() { defaultCost = saved })
}

// wantError checks an error's kind, unless that is nil, and its wording.
func wantError(t testing.TB, err, kind error, text string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want kind %v with %q", err, kind, text)
	}
}

func sameKeys(a, b *Set) bool {
	return string(must(a.MarshalBinary())) == string(must(b.MarshalBinary()))
}

// forge edits a keyring as someone without a secret can: with a good checksum.
func forge(t testing.TB, path string, edit func(tree)) {
	t.Helper()
	doc := must(parseTree(must(os.ReadFile(path))))
	edit(doc)
	data := must(json.Marshal(doc))
	var tags struct{ MAC []byte }
	testenv.Must(t, json.Unmarshal(data, &tags))
	doc["checksum"] = checksum(must(body(data)), tags.MAC)
	testenv.Must(t, os.WriteFile(path, must(json.Marshal(doc)), 0o600))
}

func (t tree) object(name string) tree      { return t[name].(map[string]any) }
func (t tree) item(name string, i int) tree { return t[name].([]any)[i].(map[string]any) }
