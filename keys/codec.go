package keys

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/tdefs/tdefs/internal/textfile"
)

// tree is a JSON object of any shape. The MAC covers the tree and not the
// document, so that it takes in members that this release does not know.
type tree map[string]any

func parseTree(data []byte) (tree, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var t tree
	if err := decoder.Decode(&t); err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("text follows the object")
	}
	return t, nil
}

// canonical encodes the tree with sorted members and no white space, so that
// an editor's line ends or a configuration tool's indentation change nothing.
func (t tree) canonical() ([]byte, error) {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(t)
	return bytes.TrimSuffix(b.Bytes(), []byte("\n")), err
}

// body returns the bytes that the MAC covers.
func body(data []byte) ([]byte, error) {
	t, err := parseTree(data)
	if err != nil {
		return nil, err
	}
	delete(t, "mac")
	delete(t, "checksum")
	return t.canonical()
}

// checksum needs no key, and so tells damage from a wrong secret.
func checksum(body, mac []byte) []byte {
	h := sha256.New()
	h.Write(body)
	h.Write(mac)
	return h.Sum(nil)
}

// encode sets the document's MAC and checksum, and returns the file.
func (d *document) encode(macKey []byte) ([]byte, error) {
	draft, err := json.Marshal(d)
	if err != nil {
		return nil, err
	}
	covered, err := body(draft)
	if err != nil {
		return nil, err
	}
	d.MAC = mac(macKey, covered)
	d.Checksum = checksum(covered, d.MAC)
	data, err := json.MarshalIndent(d, "", "  ")
	return append(data, '\n'), err
}

// parse checks and decodes a keyring. The path is for messages and updates.
func parse(path string, data []byte) (*Keyring, error) {
	if len(data) > maxFileSize {
		return nil, damaged(path, errors.New("it is larger than the limit of 1 MiB"))
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, damaged(path, err)
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, damaged(path, errors.New("it is empty"))
	}
	covered, err := body(text)
	if err != nil {
		return nil, damaged(path, describeJSON(err))
	}
	if err := checkEnvelope(path, covered); err != nil {
		return nil, err
	}
	// Decode what the MAC covers, not the text: with a member given twice, the
	// two could differ.
	var doc document
	var tags struct{ MAC, Checksum []byte }
	if err := errors.Join(json.Unmarshal(covered, &doc), json.Unmarshal(text, &tags)); err != nil {
		return nil, damaged(path, describeJSON(err))
	}
	doc.MAC, doc.Checksum = tags.MAC, tags.Checksum
	if err := doc.validate(); err != nil {
		return nil, damaged(path, err)
	}
	if !bytes.Equal(doc.Checksum, checksum(covered, doc.MAC)) {
		return nil, damaged(path, errors.New("its checksum does not match"))
	}
	return &Keyring{path: path, data: data, body: covered, doc: &doc}, nil
}

// checkEnvelope comes before all other checks, which a later version may change.
func checkEnvelope(path string, data []byte) error {
	var e envelope
	switch err := json.Unmarshal(data, &e); {
	case e.Format != formatName:
		return damaged(path, errors.New("it is not a tdefs keyring"))
	case e.Version > formatVersion:
		return newerFormat(path, "it has version %d, and this tdefs reads version %d", e.Version, formatVersion)
	case err != nil:
		return damaged(path, describeJSON(err))
	case e.Version != formatVersion:
		return damaged(path, fmt.Errorf("there is no version %d", e.Version))
	case len(e.Requires) > 0:
		return newerFormat(path, "it requires the feature %.64q, which this tdefs lacks", e.Requires[0])
	}
	return nil
}

// describeJSON quotes none of the input, which may be a secret file that was
// named as the keyring by mistake.
func describeJSON(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("it is not valid JSON at byte %d", syntax.Offset)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return errors.New("it is not a JSON object")
		}
		return fmt.Errorf("%q has the wrong type or is out of range", mismatch.Field)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("it is cut short")
	}
	return err
}
