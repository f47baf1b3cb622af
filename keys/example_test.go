package keys_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/keys"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "keys")
	check(err)
	defer os.RemoveAll(dir) //nolint:errcheck // scratch
	path := filepath.Join(dir, "keyring.json")

	first, _ := keys.NewRecoveryKey()
	unlocked, err := keys.New(ctx, path, blockcipher.AES256XTS, first)
	check(err)
	check(unlocked.Save(path))

	second, _ := keys.NewRecoveryKey()
	check(unlocked.ChangeSlot(ctx, "default", second))

	keyring, err := keys.Load(path)
	check(err)
	_, err = keyring.Unlock(ctx, first)
	fmt.Println("the first secret is wrong:", errors.Is(err, keys.ErrWrongSecret))
	unlocked, err = keyring.Unlock(ctx, second)
	check(err)
	fmt.Println("generations:", len(unlocked.Set().Generations()))
	// Output:
	// the first secret is wrong: true
	// generations: 1
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
