package control

import (
	"context"

	"github.com/tdefs/tdefs/internal/daemon/keyguard"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// KeyringAlarm returns the alarm of a store's daemon or, with no daemon, the one
// that the last left for the keyring at path. It returns nil if there is neither.
func KeyringAlarm(ctx context.Context, store *store.Store, path string) *keyguard.Alarm {
	if status, err := Query(ctx, store); err == nil {
		return status.KeyringAlarm
	}
	return keyguard.Left(path)
}

// KeyringChanged returns once a store's daemon, if it has one, has copied the keyring.
func KeyringChanged(ctx context.Context, store *store.Store) {
	_, _ = Query(ctx, store) // it looks at the keyring to answer, and would soon notice by itself
}

// SealedKeyring fetches the daemon's copy of the keyring.
func SealedKeyring(ctx context.Context, store *store.Store) (*keys.Keyring, error) {
	ctx, cancel := context.WithTimeout(ctx, AnswerTimeout)
	defer cancel()
	data, err := Get[[]byte](ctx, NewClient(store.Dir()), "/keyring")
	if err != nil {
		return nil, err
	}
	return keys.Parse("the daemon's copy", data)
}
