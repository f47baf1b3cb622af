package keysource

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/textfile"
	"github.com/tdefs/tdefs/keys"
)

// maxSecretSize bounds a secret file and a command's output.
const maxSecretSize = 64 << 10

type key = [32]byte

// readSecretFile takes a pipe too, as in --key-file <(pass show db).
func readSecretFile(kind, path string, parse func([]byte) (fetched, error)) (fetched, error) {
	data, err := readLimited(path)
	defer clear(data)
	if _, notKey := parseHexKey([]byte(path)); notKey == nil && errors.Is(err, fs.ErrNotExist) {
		return fetched{}, failure.New(failure.Usage, "the %s's name looks like the key itself", kind).
			WithHint("put the key in a file: every user can see a command's arguments")
	}
	if err != nil {
		return fetched{}, fmt.Errorf("cannot read the %s: %w", kind, err)
	}
	secret, err := parse(data)
	if err != nil {
		return fetched{}, fmt.Errorf("%s %s: %w", kind, path, err)
	}
	return secret, nil
}

func readLimited(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // only read
	// One buffer, so that no copy of the secret is left behind as it grows.
	data := make([]byte, maxSecretSize+1)
	n, err := io.ReadFull(f, data)
	if err == nil {
		return data, fmt.Errorf("%s is larger than the limit of 64 KiB", path)
	} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return data[:n], err
}

// text undoes what an editor adds: a byte-order mark with its encoding, CRLF,
// the last line's end, and blank lines after it.
func text(data []byte) ([]byte, error) {
	decoded, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	defer clear(decoded)
	data = bytes.ReplaceAll(decoded, []byte("\r\n"), []byte("\n"))
	// Spaces that end the last line stay, as they do when typed at the prompt.
	end := len(bytes.TrimRight(data, " \t\r\n"))
	if i := bytes.IndexAny(data[end:], "\r\n"); i >= 0 {
		return data[:end+i], nil
	}
	return data, nil
}

// ParsePassphraseFile reads the content of a file as --passphrase-file does.
func ParsePassphraseFile(data []byte) (*keys.Secret, error) {
	secret, err := passphraseIn(data)
	return secret.Secret, err
}

func passphraseIn(data []byte) (fetched, error) {
	passphrase, err := text(data)
	if err != nil {
		return fetched{}, err
	}
	defer clear(passphrase)
	secret, err := keys.Passphrase(passphrase)
	return fetched{secret, formOfPassphrase(passphrase)}, err
}

func keyIn(data []byte) (fetched, error) {
	secret, err := ParseKeyFile(data)
	if err != nil && nearKeySize(len(data)) && looksTyped(data) && !errors.Is(err, keys.ErrWrongSecret) {
		err = failure.WithHint(err, "%s; if this text once opened a slot, it had exactly 32 bytes: check its line end", failure.HintOf(err))
	}
	return fetched{secret, form{typedKey: TypedKey(data)}}, err
}

// ParseKeyFile reads the content of a file as --key-file does: 32 raw bytes, 64
// hex digits with any spaces and line breaks, or a recovery key.
func ParseKeyFile(data []byte) (*keys.Secret, error) {
	k, notKey := parseKey(data)
	if notKey == nil {
		return keys.FileKey(k), nil
	}
	line, err := text(data)
	if err != nil {
		return nil, err
	}
	defer clear(line)
	if secret, err := keys.ParseRecoveryKey(string(line)); !errors.Is(err, keys.ErrNotRecoveryKey) {
		return secret, err
	}
	return nil, failure.WithHint(notKey, "make a key with 'openssl rand -hex 32'; for a passphrase, use --passphrase-file")
}

// parseKey reads 32 raw bytes, which are never trimmed, or 64 hex digits.
func parseKey(data []byte) (key, error) {
	if len(data) == len(key{}) {
		return key(data), nil
	}
	k, err := parseHexKey(data)
	if err != nil {
		return key{}, fmt.Errorf("%w; expected 32 raw bytes or 64 hex digits", err)
	}
	return k, nil
}

// parseHexKey says what is wrong with its input, but never quotes it.
func parseHexKey(data []byte) (k key, err error) {
	lines, err := text(data)
	if err != nil {
		return k, err
	}
	defer clear(lines)
	// Spaces and line breaks go too, since xxd and od put them in.
	digits := bytes.Join(bytes.Fields(lines), nil)
	defer clear(digits)
	switch {
	case len(digits) == 0:
		return k, errors.New("it is empty")
	case len(bytes.Trim(digits, "0123456789abcdefABCDEF")) > 0:
		return k, fmt.Errorf("it has %d bytes, not all of them hex digits", len(data))
	case len(digits) != hex.EncodedLen(len(k)):
		return k, fmt.Errorf("it has %d hex digits", len(digits))
	}
	_, err = hex.Decode(k[:], digits)
	return k, err
}
