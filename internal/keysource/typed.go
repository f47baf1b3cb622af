package keysource

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tdefs/tdefs/keys"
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
	// Random bytes that start as UTF-16 does give mostly ideographs, which grow.
	if bytes.ContainsFunc(decoded, unprintable) || len(decoded) > len(data) {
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

// nearKeySize reports whether a text could be one of 32 bytes with another line
// end or byte-order mark.
func nearKeySize(size int) bool {
	const markAndLineEnd = 3 + 2
	return size >= len(key{})-markAndLineEnd && size <= len(key{})+markAndLineEnd
}

// form is what can be seen of a secret that makes the same words differ from
// one file or keyboard to the next. It never changes which slots a secret opens.
type form struct {
	typedKey bool // text that --key-file takes as a raw key
	keySized bool // a passphrase that, saved in a file, could be such a text
	notUTF8  bool // a passphrase in Latin-1 or the like
	controls bool // a passphrase with line breaks, or in UTF-16 with no mark
	accented bool // a passphrase in UTF-8 that has other bytes in Latin-1
}

func formOfPassphrase(passphrase []byte) form {
	valid := utf8.Valid(passphrase)
	return form{
		keySized: nearKeySize(len(passphrase)) && len(passphrase) <= len(key{}),
		notUTF8:  !valid,
		controls: bytes.ContainsFunc(passphrase, func(r rune) bool { return r < ' ' && r != '\t' }),
		accented: valid && utf8.RuneCount(passphrase) < len(passphrase),
	}
}

// warning is for whoever makes a slot with the secret.
func (f form) warning() string {
	const remedy = ", and replace the slot's secret with 'tdefs key change'"
	switch {
	case f.typedKey:
		return "the key file holds 32 bytes of text, which are taken as a raw key: unlike a passphrase it is not stretched, so it is quick to guess; " +
			"give the words with --passphrase-file or make a key with 'openssl rand -hex 32'" + remedy
	case f.notUTF8:
		return "the passphrase is not in UTF-8 (Latin-1?), so the same words typed at the prompt will not open this slot; " +
			"convert it with 'iconv -f latin1 -t utf-8'" + remedy
	case f.controls:
		return "the passphrase has several lines or control characters, so it cannot be typed at the prompt; " +
			"save it as one line of UTF-8" + remedy
	}
	return ""
}

// hint is for whoever finds that the secret opens no slot of a keyring.
func (f form) hint(keyring *keys.Keyring) string {
	has := func(slotType string) bool {
		return slices.ContainsFunc(keyring.Slots(), func(s keys.Slot) bool { return s.Type == slotType })
	}
	var hints []string
	if f.typedKey {
		hints = append(hints, "the key file holds text, taken as 32 raw bytes with its line end: if it is a passphrase, use --passphrase-file")
	}
	if f.keySized && has("key-file") {
		hints = append(hints, "if these words were saved in a file and given with --key-file, they became a raw key: give that file with --key-file again")
	}
	switch {
	case !has("passphrase"):
	case f.notUTF8:
		hints = append(hints, "this passphrase is not in UTF-8: if the slot's was typed, convert it with 'iconv -f latin1 -t utf-8'")
	case f.controls:
		hints = append(hints, "this passphrase has several lines or control characters, which count")
	case f.accented:
		hints = append(hints, "if the slot was made from a file in Latin-1, give --passphrase-file a copy made with 'iconv -f utf-8 -t latin1'")
	}
	return strings.Join(hints, "; ")
}
