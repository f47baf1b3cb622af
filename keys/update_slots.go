package keys

import (
	"context"
	"slices"

	"github.com/tdefs/tdefs/internal/failure"
)

// CanAddSlot returns the reason, if any, why AddSlot would refuse a name, so
// that a caller need not ask for a secret in vain.
func (k *Keyring) CanAddSlot(name string) error {
	switch err := checkSlotName(name); {
	case err != nil:
		return failure.WithCode(err, failure.Usage)
	case k.doc.slotIndex(name) >= 0:
		return failure.New(failure.Failed, "a slot named %q already exists", name).
			WithHint("choose another name, or replace its secret with 'tdefs key change'")
	case len(k.doc.Slots) >= maxSlots:
		return failure.New(failure.Failed, "the keyring has reached its limit of %d slots", maxSlots).
			WithHint("remove one with 'tdefs key remove'")
	}
	return nil
}

// AddSlot adds a slot that the secret opens.
func (u *Unlocked) AddSlot(ctx context.Context, name string, secret *Secret) error {
	if err := u.CanAddSlot(name); err != nil {
		return err
	}
	// Made before the lock is taken, because a key service may be slow.
	added, _, err := newSlot(ctx, name, secret, u.doc.Volume, u.credentials().authKey)
	if err != nil {
		return err
	}
	return u.Update(ctx, func(e *Edit) error {
		e.doc.Slots, e.changed = append(e.doc.Slots, added), true
		return u.CanAddSlot(name)
	}, nil)
}

// ChangeSlot gives a slot a new secret and a new key pair, so that the old
// secret and an old keyring together open no later generation.
func (u *Unlocked) ChangeSlot(ctx context.Context, name string, secret *Secret) error {
	if _, err := u.doc.findSlot(name); err != nil {
		return err
	}
	changed, creds, err := newSlot(ctx, name, secret, u.doc.Volume, u.credentials().authKey)
	if err != nil {
		return err
	}
	return u.Update(ctx, func(e *Edit) error {
		i, err := e.doc.findSlot(name)
		if err != nil {
			return err
		}
		if name == u.slot {
			e.credentials = creds
		}
		e.doc.Slots[i], e.changed = changed, true
		return nil
	}, nil)
}

// RemoveSlot removes a slot, unless it is the last. If that slot unlocked the
// keyring, the receiver can update it no more.
func (u *Unlocked) RemoveSlot(ctx context.Context, name string) error {
	return u.Update(ctx, func(e *Edit) error {
		i, err := e.doc.findSlot(name)
		if err != nil {
			return err
		}
		e.doc.Slots, e.changed = slices.Delete(e.doc.Slots, i, i+1), true
		// A slot of an unknown type is no way in for whoever runs this release.
		if !slices.ContainsFunc(e.doc.Slots, slot.known) {
			return failure.New(failure.Failed, "cannot remove %q: it is the last slot that can unlock the volume", name).
				WithHint("add another first with 'tdefs key add', or replace its secret with 'tdefs key change'")
		}
		e.leaving = name == u.slot
		return nil
	}, nil)
}

// FindSlot returns the slot with a name, or an error that lists the slots.
func (k *Keyring) FindSlot(name string) (Slot, error) {
	i, err := k.doc.findSlot(name)
	if err != nil {
		return Slot{}, err
	}
	return k.Slots()[i], nil
}

func (d *document) findSlot(name string) (int, error) {
	i := d.slotIndex(name)
	if i < 0 {
		return i, failure.New(failure.Failed, "there is no slot named %q", name).WithHint("the slots are %s", d.describeSlots())
	}
	return i, nil
}
