package blockcipher

import (
	"fmt"
	"strings"
)

// Algorithm names a mode and a key length. Its values are stored in file
// headers and never change.
type Algorithm uint8

// The algorithms. The zero value is none of them.
const (
	AES256XTS Algorithm = 1
	AES128XTS Algorithm = 2
	AES256CTR Algorithm = 3
	AES128CTR Algorithm = 4
)

// Algorithms lists every algorithm, the default first.
func Algorithms() []Algorithm {
	return []Algorithm{AES256XTS, AES128XTS, AES256CTR, AES128CTR}
}

// Parse finds an algorithm by name, ignoring case and surrounding space.
func Parse(name string) (Algorithm, error) {
	var names []string
	for _, a := range Algorithms() {
		if strings.EqualFold(strings.TrimSpace(name), a.String()) {
			return a, nil
		}
		names = append(names, a.String())
	}
	return 0, fmt.Errorf("unknown cipher %.40q (choose from %s)", name, strings.Join(names, ", "))
}

// String returns the name that [Parse] accepts, such as "aes-256-xts".
func (a Algorithm) String() string {
	switch a {
	case AES256XTS:
		return "aes-256-xts"
	case AES128XTS:
		return "aes-128-xts"
	case AES256CTR:
		return "aes-256-ctr"
	case AES128CTR:
		return "aes-128-ctr"
	}
	return fmt.Sprintf("cipher(%d)", uint8(a))
}

// KeySize returns the length in bytes of the key that [New] needs, or 0 for an
// unknown algorithm. XTS takes two AES keys.
func (a Algorithm) KeySize() int {
	switch a {
	case AES256XTS:
		return 64
	case AES128XTS, AES256CTR:
		return 32
	case AES128CTR:
		return 16
	}
	return 0
}

// ReusesKeystream reports whether two versions of a cell reveal the XOR of
// their plaintexts, as they do with CTR.
func (a Algorithm) ReusesKeystream() bool { return a.isCTR() }

func (a Algorithm) isCTR() bool { return a == AES256CTR || a == AES128CTR }

// MarshalText returns the algorithm's name.
func (a Algorithm) MarshalText() ([]byte, error) {
	if a.KeySize() == 0 {
		return nil, fmt.Errorf("unknown %v", a)
	}
	return []byte(a.String()), nil
}

// UnmarshalText reads a name as [Parse] does.
func (a *Algorithm) UnmarshalText(text []byte) error {
	parsed, err := Parse(string(text))
	if err != nil {
		return err
	}
	*a = parsed
	return nil
}
