package keysource

import (
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/failure"
)

const (
	typedWords   = "this is my secret key for pg 15"
	latin1Words  = "cr\xe8me br\xfbl\xe9e"
	unicodeWords = "crème brûlée"
)

func warningFor(t *testing.T, source Source) (warning string) {
	source.Warn = func(message string) { warning += message }
	_, err := source.NewSecret(t.Context(), "keyring.json")
	testenv.Must(t, err)
	return warning
}

func TestNewSlotWarnsOfTypedText(t *testing.T) {
	for _, content := range []string{
		typedWords + "\n", typedWords + "!", typedWords[:30] + "\r\n", "\ufeff" + typedWords[:29], hexKey[:32],
		"le mot de passe de l'\xe9t\xe9 pass\xe9.\n", "это мой ключ да!!!!\n", asSaved(t, "open sesame 1")[6],
	} {
		if got := warningFor(t, Source{KeyFile: file(t, content)}); !strings.Contains(got, "--passphrase-file") {
			t.Errorf("the key file %q: %q", content, got)
		}
	}
	for content, want := range map[string]string{latin1Words: "iconv", "two\nlines": "one line", "p\x00w\x00": "one line"} {
		if got := warningFor(t, Source{PassphraseFile: file(t, content)}); !strings.Contains(got, want) {
			t.Errorf("the passphrase file %q: %q", content, got)
		}
	}
	for _, content := range asSaved(t, unicodeWords) {
		if got := warningFor(t, Source{PassphraseFile: file(t, content)}) + warningFor(t, Source{KeyFile: file(t, hexKey)}); got != "" {
			t.Errorf("%q: %s", content, got)
		}
	}
}

func TestRandomKeysAreNotTakenForText(t *testing.T) {
	random, k, typed := rand.NewChaCha8([32]byte{1}), make([]byte, 32), 0
	for range 200_000 {
		_, _ = random.Read(k) // it never fails
		if TypedKey(k) {
			typed++
		}
	}
	if typed > 1 {
		t.Errorf("%d of 200,000 random keys look typed", typed)
	}
}

func TestFailedUnlockHintsAtTheForm(t *testing.T) {
	key := func(content string) Source { return Source{KeyFile: file(t, content)} }
	passphrase := func(content string) Source { return Source{PassphraseFile: file(t, content)} }
	for _, c := range []struct {
		made, tried Source
		hint        string
	}{
		{key(typedWords + "\n"), passphrase(typedWords), "give that file with --key-file"},
		{key(typedWords + "\n"), key(typedWords), "check its line end"},
		{key(hexKey), key(typedWords + "\n"), "use --passphrase-file"},
		{passphrase(latin1Words), passphrase(unicodeWords), "iconv -f utf-8 -t latin1"},
		{passphrase(unicodeWords), passphrase(latin1Words), "iconv -f latin1 -t utf-8"},
	} {
		keyring := keyringAt(t, filepath.Join(t.TempDir(), "keyring.json"), c.made)
		if err := try(t, c.tried, keyring); !strings.Contains(failure.HintOf(err), c.hint) {
			t.Errorf("%v: the hint %q lacks %q", err, failure.HintOf(err), c.hint)
		}
		testenv.Must(t, try(t, c.made, keyring))
	}
}
