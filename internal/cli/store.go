package cli

import (
	"errors"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/store"
)

// A storeAction gets a store that is open but not locked.
type storeAction func(*cli.Context, *store.Store) error

// onStore returns the action of a command whose one argument is a store.
func onStore(action storeAction) cli.ActionFunc { return onStoreAmong(action, "STORE") }

// onStoreAmong is onStore for a command with several arguments, one named STORE.
func onStoreAmong(action storeAction, names ...string) cli.ActionFunc {
	return func(c *cli.Context) error {
		args, err := arguments(c, names...)
		if err != nil {
			return err
		}
		store, err := store.Open(args[slices.Index(names, "STORE")])
		if err != nil {
			return err
		}
		// If the action locked the store, closing syncs it, and may fail.
		return errors.Join(action(c, store), store.Close())
	}
}
