// Package textfile decodes a file that a person saved with an editor. It works
// on bytes, and touches no file itself.
package textfile

import (
	"fmt"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a copy of data without its byte-order mark. If the mark says
// UTF-16, the copy is in UTF-8. Data without a mark is copied as it is.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("cannot decode the text: %w", err)
	}
	return text, nil
}
