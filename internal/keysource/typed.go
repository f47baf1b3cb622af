package keysource

import (
	"bytes"
	"unicode"
	"unicode/utf8"
)

// TypedKey reports whether ParseKeyFile would take a file as 32 raw bytes,
// although it looks like text that someone typed.
func TypedKey(data []byte) bool { return len(data) == len(key{}) && looksTyped(data) }

// looksTyped reports whether data is text, in UTF-8, UTF-16 or a one-byte
// encoding such as Latin-1. Fewer than one random key in 100,000 is.
func looksTyped(data []byte) bool {
	decoded, err := text(data)
	if err != nil {
		return false
	}
	defer clear(decoded)
	unprintable := func(r rune) bool { return !unicode.IsGraphic(r) && !unicode.IsSpace(r) }
	if bytes.ContainsFunc(decoded, unprintable) {
		return false
	}
	// In a one-byte encoding, most letters of most Western words are ASCII.
	accented := 0
	for _, b := range decoded {
		if b >= utf8.RuneSelf {
			accented++
		}
	}
	return utf8.Valid(decoded) || accented <= len(decoded)/4
}
