package keys

// Change is an attempt to replace a keyring's file.
type Change struct {
	// Before is nil if Restore found the keyring missing or damaged.
	Before, After *Keyring
	// Restored is set for Restore, and not for an update.
	Restored bool
	// Err is nil if After is in place and durable.
	Err error
}

// Observe has a function called after each change that the receiver makes or
// fails to write, while the keyring is still locked. It replaces any earlier one.
func (u *Unlocked) Observe(observer func(Change)) { u.observer = observer }

// commit replaces the keyring's file, and tells the observer.
func (u *Unlocked) commit(file *lockedFile, change Change) error {
	change.Err = file.replace(change.After.data)
	if u.observer != nil {
		u.observer(change)
	}
	return change.Err
}

// become takes on another state of the same keyring.
func (u *Unlocked) become(next *Unlocked) {
	next.observer = u.observer
	*u = *next
}
