package csi

import (
	"cmp"
	"path/filepath"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/volume/image"
)

const defaultSize = 1 << 30

// access is how a pod wants a volume mounted.
type access struct {
	attributes uint64 // MOUNT_ATTR_ bits
	context    string // the SELinux label
	exclusive  bool
}

var mountOptions = map[string]uint64{
	"rw": 0, "ro": unix.MOUNT_ATTR_RDONLY,
	"nosuid": unix.MOUNT_ATTR_NOSUID, "nodev": unix.MOUNT_ATTR_NODEV, "noexec": unix.MOUNT_ATTR_NOEXEC,
}

func (a access) readOnly() bool { return a.attributes&unix.MOUNT_ATTR_RDONLY != 0 }

func parseAccess(capability *spec.VolumeCapability) (a access, err error) {
	if capability.GetMount() == nil {
		return a, invalid("tdefs offers only volumeMode Filesystem")
	}
	switch capability.GetAccessMode().GetMode() {
	case spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER:
	case spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER:
		a.exclusive = true
	case spec.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY:
		a.attributes = unix.MOUNT_ATTR_RDONLY
	default:
		return a, invalid("a volume is local to one node: use the access mode ReadWriteOnce or ReadWriteOncePod")
	}
	if kind := capability.GetMount().GetFsType(); kind != "" && kind != "tdefs" {
		return a, invalid("the file system type is tdefs, not %.40q: leave fstype out", kind)
	}
	for _, option := range capability.GetMount().GetMountFlags() {
		name, value, _ := strings.Cut(option, "=")
		if attribute, ok := mountOptions[option]; ok {
			a.attributes |= attribute
		} else if name != "context" {
			return a, invalid("unknown mount option %.40q; the valid ones are context=, nodev, noexec, nosuid, ro and rw", name)
		} else if a.context, err = mount.ParseContext(value); err != nil {
			return a, invalid("%w", err)
		}
	}
	return a, nil
}

func checkCapabilities(capabilities []*spec.VolumeCapability) error {
	for _, capability := range capabilities {
		if _, err := parseAccess(capability); err != nil {
			return err
		}
	}
	return nil
}

// sizeIn chooses a size within a range.
func sizeIn(r *spec.CapacityRange) (int64, error) {
	least, most := r.GetRequiredBytes(), cmp.Or(r.GetLimitBytes(), image.MaxSize)
	if least < 0 || most < 0 {
		return 0, invalid("the size is negative")
	}
	if least > image.MaxSize {
		return 0, refuse(codes.OutOfRange, "the size is above the limit of %d GiB", image.MaxSize>>30)
	}
	size := (least + image.Unit - 1) / image.Unit * image.Unit
	if least == 0 {
		size = min(defaultSize, most/image.Unit*image.Unit)
	}
	if size == 0 || size > most {
		return 0, refuse(codes.OutOfRange, "no whole number of MiB lies between %d and %d bytes", least, most)
	}
	return size, nil
}

// resolveTarget spells a path, which need not exist, as the mount table does.
// It does not look at the last element, which may be a dead or hung mount.
func resolveTarget(path string) (string, error) {
	if path == "" {
		return "", invalid("the request names no path")
	}
	path = filepath.Clean(path)
	parent, err := mount.Resolve(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}
