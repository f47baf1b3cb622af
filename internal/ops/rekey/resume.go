package rekey

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// markerName is the file in the store that says that a re-key is unfinished.
// It holds the keyring's digest: after any change, such as a revoked slot, the
// generation that it was moving to may be known to the wrong people. Losing the
// marker only costs a new generation.
const markerName = "rekey"

// onlyLinks ends the marker of a re-key that left only hard-linked files.
const onlyLinks = "only hard links are left\n"

// Begin starts a re-key by adding a generation, unless an unfinished one can be
// resumed.
func (v *Volume) Begin(ctx context.Context) (resumed bool, err error) {
	if err := v.files.Ready(ctx); err != nil {
		return false, err
	}
	err = v.keyring.Update(ctx, func(edit *keys.Edit) error {
		digest, err := v.keyringDigest()
		if err != nil {
			return err
		}
		marker := v.readMarker()
		if resumed = marker == digest || marker == digest+onlyLinks && !v.Mounted(); resumed {
			return nil
		}
		_, err = edit.Rotate()
		return err
	}, func(set *keys.Set) error {
		digest, err := v.keyringDigest()
		if err != nil {
			return err
		}
		if err := v.files.Adopt(ctx, set, nil); err != nil {
			return err
		}
		return v.writeMarker(digest)
	})
	return resumed, err
}

// Finish rewrites the files that are under older generations; see Engine.Rekey.
func (v *Volume) Finish(ctx context.Context, rate int64, report func(Progress)) (Result, error) {
	result, err := v.files.Rekey(ctx, rate, report)
	if err != nil {
		return result, err
	}
	if result.Linked.Count > 0 {
		return result, v.writeMarker(v.readMarker() + onlyLinks)
	}
	if err := unix.Unlinkat(int(v.store.Dir().Fd()), markerName, 0); err != nil && !errors.Is(err, unix.ENOENT) {
		return result, fmt.Errorf("cannot remove %s/%s: %w", v.store.Path(), markerName, err)
	}
	// A marker that came back would make the next re-key do nothing.
	return result, v.store.Dir().Sync()
}

func (v *Volume) keyringDigest() (string, error) {
	content, err := os.ReadFile(v.keyring.Path())
	return fmt.Sprintf("%x\n", sha256.Sum256(content)), err
}

// readMarker returns "" for a marker that is absent or unreadable.
func (v *Volume) readMarker() string {
	file, err := store.OpenAt(v.store.Dir(), markerName, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close() //nolint:errcheck // only read
	content, _ := io.ReadAll(io.LimitReader(file, 256))
	return string(content)
}

func (v *Volume) writeMarker(content string) error {
	dir := v.store.Dir()
	// Made anew, so that nothing is written through a link to another file.
	if err := unix.Unlinkat(int(dir.Fd()), markerName, 0); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("cannot replace %s/%s: %w", v.store.Path(), markerName, err)
	}
	file, err := store.OpenAt(dir, markerName, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	return errors.Join(err, file.Sync(), file.Close(), dir.Sync())
}
