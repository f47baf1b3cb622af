package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/internal/volume/image"
	"github.com/tdefs/tdefs/keys"
)

// The names in a sized volume's directory.
const (
	sizeName  = "size"
	blankName = "blank.img"
	imageName = "disk.img"
	storeName = "store"
)

// Reserve makes a sized volume that is blank: it has its space, but no keyring
// and no store until Format.
func (v *Volume) Reserve(size int64, notes Notes) error {
	return v.build(notes, func(dir string) error {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
		if err := (image.Image{Path: filepath.Join(dir, blankName)}).Create(size); err != nil {
			return err
		}
		return writeNote(dir, sizeName, strconv.FormatInt(size, 10))
	})
}

// Blank reports whether a sized volume has yet to be formatted.
func (v *Volume) Blank() bool {
	_, blankErr := os.Lstat(v.path(blankName))
	_, imageErr := os.Lstat(v.path(imageName))
	return blankErr == nil && errors.Is(imageErr, fs.ErrNotExist)
}

// Image returns the file that holds a sized volume's store.
func (v *Volume) Image() image.Image {
	if v.Blank() {
		return image.Image{Path: v.path(blankName), Point: v.Store}
	}
	return image.Image{Path: v.path(imageName), Point: v.Store}
}

// Size returns how many bytes a sized volume holds.
func (v *Volume) Size() (int64, error) {
	text, err := v.Note(sizeName)
	if err != nil {
		return 0, err
	}
	size, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil || size <= 0 || size > image.MaxSize {
		return 0, fmt.Errorf("%s does not hold a size in bytes", v.path(sizeName))
	}
	return size, nil
}

// Format gives a blank volume its keyring and an empty store. Renaming the
// image is the last step, so a volume that has ever held data is never blank,
// and the loss of its keyring or its store cannot lead to a new, empty one.
func (v *Volume) Format(ctx context.Context, keyring *keys.Unlocked) error {
	if !v.Blank() {
		return fmt.Errorf("volume %s is formatted already", v.Name)
	}
	size, err := v.Size()
	if err != nil {
		return err
	}
	disk := v.Image()
	if err := destroyKeyring(v.Dir); err != nil { // of an attempt that was cut short
		return err
	}
	if err := disk.Format(ctx); err != nil {
		return err
	}
	if err := disk.Mount(ctx, size); err != nil {
		return err
	}
	err = store.Create(v.Store, nil, func(string) (keys.ID, error) { return keyring.Volume(), keyring.Save(v.KeyringPath()) })
	if err == nil {
		// As on any new file system, so that a database can have a directory in it.
		err = os.Chmod(filepath.Join(v.Store, store.DataName), 0o755)
	}
	if err := errors.Join(err, disk.Unmount(ctx)); err != nil {
		return err
	}
	if err := rename(disk.Path, v.path(imageName)); err != nil {
		return err
	}
	v.keyLog().Created(keyring)
	return nil
}

// Grow makes a mounted sized volume hold at least size bytes, and returns its size.
func (v *Volume) Grow(size int64) (int64, error) {
	present, err := v.Size()
	if err != nil {
		return 0, err
	}
	if size <= present {
		return present, v.Image().Limit(present) // the last call may have been cut short
	}
	if err := v.Image().Grow(size); err != nil {
		return 0, err
	}
	if err := writeNote(v.Dir, sizeName, strconv.FormatInt(size, 10)); err != nil {
		return 0, err
	}
	v.root.Logger.Info("expanded", "volume", v.Name, "bytes", size)
	return size, v.Image().Limit(size)
}

// attach makes the volume's store appear.
func (v *Volume) attach(ctx context.Context) error {
	if !v.root.Sized {
		return nil
	}
	size, err := v.Size()
	if err != nil {
		return err
	}
	return v.Image().Mount(ctx, size)
}

func (v *Volume) detach(ctx context.Context) error {
	if !v.root.Sized {
		return nil
	}
	return v.Image().Unmount(ctx)
}
