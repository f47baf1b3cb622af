package tree

import "golang.org/x/sys/unix"

// AwaitThaw returns once the backing file system is not frozen. A change calls it
// before it takes a lock, so that lookups and reads go on during a snapshot.
func (t *Tree) AwaitThaw() {
	// The call waits as any change does, and then finds no such attribute.
	_ = unix.Fremovexattr(t.dataFD, "none")
}
