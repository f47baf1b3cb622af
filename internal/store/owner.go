package store

import (
	"math"
	"os/user"
	"strconv"
	"strings"

	"github.com/tdefs/tdefs/internal/failure"
)

// Owner is a user and a group.
type Owner struct{ UID, GID int }

// ParseOwner reads USER[:GROUP], each a name or a number. The group defaults
// to the user's own or, for a number with no account, to the same number.
func ParseOwner(text string) (*Owner, error) {
	name, group, _ := strings.Cut(text, ":")
	var owner Owner
	if id, ok := numericID(name); ok {
		owner = Owner{id, id}
		if account, err := user.LookupId(strconv.Itoa(id)); err == nil {
			owner.GID, _ = numericID(account.Gid)
		}
	} else if account, err := user.Lookup(name); err == nil {
		owner.UID, _ = numericID(account.Uid)
		owner.GID, _ = numericID(account.Gid)
	} else {
		return nil, unknownOwner("user", name, "/etc/passwd")
	}
	if id, ok := numericID(group); ok {
		owner.GID = id
	} else if group != "" {
		account, err := user.LookupGroup(group)
		if err != nil {
			return nil, unknownOwner("group", group, "/etc/group")
		}
		owner.GID, _ = numericID(account.Gid)
	}
	return &owner, nil
}

func numericID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	// To chown(2), the largest id means "leave as it is".
	return int(id), err == nil && id != math.MaxUint32
}

func unknownOwner(kind, name, database string) error {
	return failure.New(failure.Usage, "unknown %s %q", kind, name).
		WithHint("give a name from %s, or a number", database)
}
