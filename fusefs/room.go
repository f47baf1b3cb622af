package fusefs

import "github.com/tdefs/tdefs/internal/disk"

// roomAgain reports whether a call that failed for lack of space is worth
// repeating. A deleted file's space comes free a moment after its removal,
// and files that were made ahead can give theirs up.
func (fs *fileSystem) roomAgain(err error) bool {
	if !disk.Full(err) {
		return false
	}
	dropped := fs.tree.DropSpares()
	return fs.tree.AwaitFreed() || dropped
}

// withRoom makes a call that may be repeated if it fails.
func (fs *fileSystem) withRoom(call func() error) error {
	if err := call(); !fs.roomAgain(err) {
		return err
	}
	return call()
}
