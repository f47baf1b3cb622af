// Package escape makes any text safe to show. A file's name may hold characters
// that forge a line of output, steer the terminal, reverse the text around them
// (U+202E) or cannot be seen at all. It touches nothing but the text.
package escape

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

func misleading(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp, unicode.Other_Default_Ignorable_Code_Point)
}

// Text writes misleading characters and invalid UTF-8 as Go does in a string,
// such as \n and \u202e.
func Text(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if misleading(r) || r == utf8.RuneError && size == 1 {
			quoted := strconv.QuoteToASCII(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// JSON returns a writer that passes JSON on to w, with misleading characters
// as \u escapes, which decode to the same values. Each write must end on a whole
// character, as those of json.Encoder and slog.JSONHandler do.
func JSON(w io.Writer) io.Writer { return jsonWriter{w} }

type jsonWriter struct{ out io.Writer }

func (w jsonWriter) Write(p []byte) (int, error) {
	var b bytes.Buffer
	for _, r := range string(p) {
		// Below a space, the encoder has left only its own indentation.
		if r < ' ' || !misleading(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	if _, err := w.out.Write(b.Bytes()); err != nil {
		return 0, err
	}
	return len(p), nil
}
