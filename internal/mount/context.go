package mount

import (
	"errors"
	"regexp"
	"strings"
)

// contextPattern is USER:ROLE:TYPE[:LEVEL]. It allows no quote, so a label
// cannot add a mount option.
var contextPattern = regexp.MustCompile(`^[\w.-]{1,255}(:[\w.-]{1,255}){2}(:[\w.,:-]{1,255})?$`)

// ParseContext returns the SELinux label in the value of the mount option
// context=, which has quotes if the label has a comma.
func ParseContext(value string) (string, error) {
	label := strings.TrimSuffix(strings.TrimPrefix(value, `"`), `"`)
	if !contextPattern.MatchString(label) {
		return "", errors.New("the SELinux context is not USER:ROLE:TYPE[:LEVEL], such as system_u:object_r:container_file_t:s0")
	}
	return label, nil
}
