package keys

import (
	"errors"
	"fmt"

	"github.com/tdefs/tdefs/internal/failure"
)

// Errors to test for with [errors.Is]. A missing keyring gives [io/fs.ErrNotExist].
var (
	// ErrWrongSecret means that a secret opens no slot.
	ErrWrongSecret = errors.New("wrong secret")
	// ErrDamaged means that a keyring is malformed, past a limit, or altered.
	ErrDamaged = errors.New("damaged keyring")
	// ErrNewerFormat means that a keyring needs a later release.
	ErrNewerFormat = errors.New("newer keyring format")
	// ErrBusy means that another process kept the keyring's lock for too long.
	ErrBusy = errors.New("the keyring is being updated by another process")
)

func damaged(path string, cause error) error {
	return failure.New(failure.Damage, "%w %s: %w", ErrDamaged, path, cause).
		WithHint("put a backup in its place with 'tdefs key restore'")
}

func newerFormat(path, format string, args ...any) error {
	return failure.New(failure.Failed, "%w in %s: %s", ErrNewerFormat, path, fmt.Sprintf(format, args...)).
		WithHint("upgrade tdefs")
}
