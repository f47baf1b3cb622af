package keysource

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/keys"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const hexKey = "00112233445566778899aabbccddeeff0123456789abcdef0fedcba987654321"

func file(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "secret")
	testenv.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// keyringAt returns a keyring, never saved, whose only slot is made from a source.
func keyringAt(t *testing.T, path string, source Source) *keys.Keyring {
	t.Helper()
	secret, err := source.NewSecret(t.Context(), path)
	testenv.Must(t, err)
	unlocked, err := keys.New(t.Context(), path, blockcipher.AES256XTS, secret)
	testenv.Must(t, err)
	return unlocked.Keyring
}

func keyringOf(t *testing.T, source Source) *keys.Keyring {
	t.Helper()
	return keyringAt(t, filepath.Join(t.TempDir(), "keyring.json"), source)
}

func try(t *testing.T, source Source, keyring *keys.Keyring) error {
	_, err := source.Unlock(t.Context(), keyring)
	return err
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	} else if strings.Contains(err.Error(), hexKey[:16]) {
		t.Errorf("the error shows the key: %v", err)
	}
}

// asSaved returns a line as editors and shells save it.
func asSaved(t *testing.T, line string) []string {
	t.Helper()
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(line + "\r\n")
	testenv.Must(t, err)
	return []string{line, line + "\n", line + "\r\n", line + "\n \t\n\n", "\ufeff" + line, "\ufeff" + line + "\r\n", utf16}
}

func TestPassphraseFileAsSaved(t *testing.T) {
	const passphrase = " crème brûlée "
	keyring := keyringOf(t, Source{PassphraseFile: file(t, passphrase)})
	testenv.Must(t, try(t, Source{PassphraseFile: file(t, "\ufeff"+passphrase+"\r\n")}, keyring))
	// The rest without the cost of Argon2.
	for _, content := range asSaved(t, passphrase) {
		if got, err := text([]byte(content)); err != nil || string(got) != passphrase {
			t.Errorf("%q became %q", content, got)
		}
	}
	if got, err := text([]byte("two\r\nlines \xe9\r\n")); err != nil || string(got) != "two\nlines \xe9" {
		t.Errorf("two lines in Latin-1 became %q", got)
	}
}

func TestKeyFileAsSaved(t *testing.T) {
	keyring := keyringOf(t, Source{KeyFile: file(t, hexKey)})
	raw, err := parseHexKey([]byte(hexKey))
	testenv.Must(t, err)
	for _, content := range append(asSaved(t, hexKey), strings.ToUpper(hexKey), hexKey[:60]+"\n"+hexKey[60:], fmt.Sprintf("% x", raw), string(raw[:])) {
		if err := try(t, Source{KeyFile: file(t, content)}, keyring); err != nil {
			t.Errorf("%q: %v", content, err)
		}
	}
}

func TestRawKeyIsNeverTrimmed(t *testing.T) {
	for _, raw := range []string{"\ufeff" + strings.Repeat("k", 27) + "\r\n", strings.Repeat("\n", 32), hexKey[:32], "\xff\xfe" + hexKey[:30]} {
		if got, err := parseKey([]byte(raw)); err != nil || !bytes.Equal(got[:], []byte(raw)) {
			t.Errorf("%q gave %q, %v", raw, got, err)
		}
	}
}

func TestRecoveryKeyInAKeyFile(t *testing.T) {
	_, written := keys.NewRecoveryKey()
	keyring := keyringOf(t, Source{KeyFile: file(t, written)})
	for _, content := range asSaved(t, strings.ToLower(written)) {
		testenv.Must(t, try(t, Source{KeyFile: file(t, content)}, keyring))
		testenv.Must(t, try(t, Source{PassphraseFile: file(t, content)}, keyring))
	}
}

func TestBadSecretFiles(t *testing.T) {
	keyring := keyringOf(t, Source{KeyFile: file(t, hexKey)})
	for _, content := range asSaved(t, "") {
		wantError(t, try(t, Source{KeyFile: file(t, content)}, keyring), "empty")
		wantError(t, try(t, Source{PassphraseFile: file(t, content)}, keyring), "empty")
	}
	for content, text := range map[string]string{
		hexKey[:63]:                     "63 hex digits",
		hexKey[:32] + "\n":              "32 hex digits",
		hexKey + hexKey:                 "128 hex digits",
		hexKey[:30] + "g" + hexKey[31:]: "not all of them hex digits",
		strings.Repeat("\x80", 33):      "33 bytes",
		strings.Repeat("0", 64<<10+1):   "limit of 64 KiB",
	} {
		wantError(t, try(t, Source{KeyFile: file(t, content)}, keyring), text)
	}
	wantError(t, try(t, Source{PassphraseFile: "/dev/zero"}, keyring), "limit of 64 KiB")
	wantError(t, try(t, Source{KeyFile: t.TempDir()}, keyring), "is a directory")
	wantError(t, try(t, Source{KeyFile: filepath.Join(t.TempDir(), "absent")}, keyring), "no such file")
	wantError(t, try(t, Source{KeyFile: hexKey}, keyring), "looks like the key itself")
	wantError(t, try(t, Source{}, keyring), "no secret was given")
}
