package fusefs

import (
	"errors"

	"golang.org/x/sys/unix"
)

// roomAgain reports whether a call that failed for lack of space is worth
// repeating. A deleted file's space comes free a moment after its removal.
func (fs *fileSystem) roomAgain(err error) bool {
	return (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)) && fs.tree.AwaitFreed()
}

// withRoom makes a call that may be repeated if it fails.
func (fs *fileSystem) withRoom(call func() error) error {
	if err := call(); !fs.roomAgain(err) {
		return err
	}
	return call()
}
