package csi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/volume"
)

func (d *driver) NodePublishVolume(ctx context.Context, r *spec.NodePublishVolumeRequest) (*spec.NodePublishVolumeResponse, error) {
	a, err := parseAccess(r.GetVolumeCapability())
	if err != nil {
		return nil, err
	}
	if r.GetReadonly() {
		a.attributes |= unix.MOUNT_ATTR_RDONLY
	}
	if !filepath.IsAbs(r.GetTargetPath()) {
		return nil, invalid("the target path must be absolute")
	}
	return &spec.NodePublishVolumeResponse{}, d.locked(ctx, r.GetVolumeId(), func(v *volume.Volume) error {
		target, err := resolveTarget(r.GetTargetPath())
		if err == nil {
			err = d.publish(ctx, v, target, a, r.GetSecrets())
		}
		if err != nil {
			_, _ = v.Settle(ctx) // the next call tries again, and reports
			return fmt.Errorf("cannot mount volume %s: %w", v.Name, err)
		}
		return nil
	})
}

func (d *driver) publish(ctx context.Context, v *volume.Volume, target string, a access, secret map[string]string) error {
	table, err := mount.ReadTable()
	if err != nil {
		return err
	}
	m, err := v.FindIn(table)
	if err != nil {
		return err
	}
	switch present, taken := table.At(target); {
	case taken && present.Source != v.Store:
		return refuse(codes.AlreadyExists, "%s is mounted at %s", present.Source, target)
	case taken && m.State == volume.Mounted && present.SameFileSystem(m.Entry):
		if present.ReadOnly() != a.readOnly() {
			return refuse(codes.AlreadyExists, "it is already mounted at %s, with other options", target)
		}
		return nil
	case a.exclusive && m.State == volume.Mounted && boundIn(table, v, m):
		return refuse(codes.FailedPrecondition, "another pod has it, and its access mode is ReadWriteOncePod")
	}
	if err := d.mountVolume(ctx, v, m, a, secret); err != nil {
		return err
	}
	return bind(v, target, a)
}

// mountVolume needs the volume's secret even if it is mounted already.
func (d *driver) mountVolume(ctx context.Context, v *volume.Volume, m volume.Mount, a access, secret map[string]string) error {
	c, err := loadClass(v)
	if err != nil {
		return err
	}
	key := d.key(c, secret)
	if v.Blank() {
		keyring, err := v.NewKeyring(ctx, key, c.Cipher)
		if err != nil {
			return err
		}
		defer volume.Wipe(keyring)
		if err := v.Format(ctx, keyring); err != nil {
			return err
		}
	} else if m.State == volume.Mounted {
		keyring, err := v.Unlock(ctx, key)
		if err != nil {
			return err
		}
		volume.Wipe(keyring)
	}
	return v.Mount(ctx, key, volume.Options{Preload: c.Preload, Context: a.context})
}

// bind shows a mounted volume at target, in place of a dead mount. The directory
// beneath is made immutable, so that nothing is ever written to it in the clear.
func bind(v *volume.Volume, target string, a access) error {
	if err := os.Mkdir(target, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if _, err := mount.Prepare(target, v.Store); err != nil {
		return err
	}
	// The attributes are set before the mount is attached: a later change would
	// not propagate from the driver's namespace to the node's.
	tree, err := unix.OpenTree(unix.AT_FDCWD, v.Point, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return fmt.Errorf("open_tree: %w", err)
	}
	defer unix.Close(tree) //nolint:errcheck // only a handle
	// If someone has just unmounted the volume, this is the bare directory.
	var st unix.Statfs_t
	if err := unix.Fstatfs(tree, &st); err != nil || st.Type != unix.FUSE_SUPER_MAGIC {
		return errors.Join(fmt.Errorf("its mount at %s does not answer", v.Point), err)
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: a.attributes}); err != nil {
		return failure.WithHint(fmt.Errorf("mount_setattr: %w", err), "the driver needs Linux 5.12 or later")
	}
	_, err = mount.Claim(target, v.Store, func() error {
		return os.NewSyscallError("move_mount", unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH))
	})
	return err
}

func (d *driver) NodeUnpublishVolume(ctx context.Context, r *spec.NodeUnpublishVolumeRequest) (*spec.NodeUnpublishVolumeResponse, error) {
	if !filepath.IsAbs(r.GetTargetPath()) {
		return nil, invalid("the target path must be absolute")
	}
	err := d.locked(ctx, r.GetVolumeId(), func(v *volume.Volume) error {
		if err := unbind(r.GetTargetPath(), v.Store); err != nil {
			return err
		}
		_, err := v.Settle(ctx)
		return err
	})
	// After a reboot, a volume may be deleted before kubelet has cleared up its
	// pod. An error would keep that pod for ever.
	if errors.Is(err, volume.ErrNotExist) {
		err = unbind(r.GetTargetPath(), "")
	}
	return &spec.NodeUnpublishVolumeResponse{}, err
}

// unbind unmounts a store from path and removes the directory, if it is empty.
func unbind(path, store string) error {
	target, err := resolveTarget(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	table, err := mount.ReadTable()
	if err != nil {
		return err
	}
	if m, ok := table.At(target); ok {
		if !m.IsTdefs() || m.Source != store {
			return refuse(codes.FailedPrecondition, "%s is mounted at %s, not this volume", m.Source, target)
		}
		if err := mount.Unmount(m); err != nil {
			return err
		}
	}
	_ = mount.Unguard(target) // if that matters, the removal fails
	if err := unix.Rmdir(target); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return &fs.PathError{Op: "remove", Path: target, Err: err}
	}
	return nil
}

// published reports whether a pod has the volume, or a subPath of it.
func published(v *volume.Volume, m volume.Mount) (bool, error) {
	table, err := mount.ReadTable()
	return boundIn(table, v, m), err
}

func boundIn(table mount.Table, v *volume.Volume, m volume.Mount) bool {
	return slices.ContainsFunc(table, v.IsBind(m.Entry))
}
