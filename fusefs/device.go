package fusefs

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// connect mounts fs and answers the kernel's first request. An ordinary user
// goes through fusermount3.
func connect(fs fuse.RawFileSystem, mountpoint string, options *fuse.MountOptions) (*fuse.Server, error) {
	if os.Geteuid() != 0 {
		return fuse.NewServer(fs, mountpoint, options)
	}
	// go-fuse would leave this descriptor inheritable, and a child that held it
	// would keep the mount of a killed daemon hanging, instead of dead.
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/fuse: %w", err)
	}
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV)
	if slices.Contains(options.Options, "ro") {
		flags |= unix.MS_RDONLY
	}
	data := fmt.Sprintf("fd=%d,rootmode=%o,user_id=0,group_id=%d,max_read=%d,default_permissions,allow_other",
		fd, unix.S_IFDIR, os.Getegid(), options.MaxWrite)
	if err := unix.Mount(cmp.Or(options.FsName, options.Name), mountpoint, "fuse."+options.Name, flags, data); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	server, err := fuse.NewServer(fs, fmt.Sprint("/dev/fd/", fd), options)
	if err != nil {
		return nil, errors.Join(err, unix.Unmount(mountpoint, 0))
	}
	return server, nil
}
