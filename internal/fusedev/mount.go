package fusedev

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/keeper"
)

// Both ways of mounting return a descriptor that closes on exec. A child that
// held it would keep the mount of a killed daemon hanging, instead of dead.

func mountAsRoot(mountpoint string, o Options) (int, error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open /dev/fuse: %w", err)
	}
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV)
	if o.ReadOnly {
		flags |= unix.MS_RDONLY
	}
	data := fmt.Sprintf("fd=%d,rootmode=%o,user_id=0,group_id=%d,max_read=%d,default_permissions,allow_other",
		fd, unix.S_IFDIR, os.Getegid(), maxTransfer)
	if err := unix.Mount(cmp.Or(o.Source, o.Type), mountpoint, "fuse."+o.Type, flags, data+o.contextOption()); err != nil {
		if o.Context != "" && errors.Is(err, unix.EINVAL) {
			err = fmt.Errorf("%w: SELinux is off, or its policy has no label %s", err, o.Context)
		}
		return -1, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

// contextOption quotes the label, whose level may hold commas.
func (o Options) contextOption() string {
	if o.Context == "" {
		return ""
	}
	return `,context="` + o.Context + `"`
}

// mountAsUser has fusermount3 mount, and send the device back over a socket.
func mountAsUser(mountpoint string, o Options) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(pair[0]) //nolint:errcheck // only read
	theirs := os.NewFile(uintptr(pair[1]), "socket")

	options := fmt.Sprintf("nosuid,nodev,default_permissions,max_read=%d,subtype=%s,fsname=%s",
		maxTransfer, o.Type, strings.NewReplacer(`\`, `\\`, `,`, `\,`).Replace(cmp.Or(o.Source, o.Type)))
	if o.ReadOnly {
		options += ",ro"
	}
	cmd := fusermount("-o", options+o.contextOption(), "--", mountpoint)
	cmd.Env, cmd.ExtraFiles = []string{"_FUSE_COMMFD=3"}, []*os.File{theirs}
	if err := errors.Join(run(cmd), theirs.Close()); err != nil {
		return -1, err
	}
	fd, err := receiveDescriptor(pair[0])
	if err != nil {
		return -1, errors.Join(fmt.Errorf("take the device from fusermount3: %w", err), unmountAsUser(mountpoint))
	}
	return fd, nil
}

func unmountAsUser(mountpoint string) error { return run(fusermount("-u", "--", mountpoint)) }

// fusermount also finds the helper when there is no PATH, as under mount(8).
func fusermount(args ...string) *exec.Cmd {
	for _, name := range []string{"fusermount3", "/bin/fusermount3", "fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return exec.Command(path, args...)
		}
	}
	return exec.Command("fusermount3", args...)
}

func run(cmd *exec.Cmd) error {
	out, err := cmd.CombinedOutput()
	if reason := strings.TrimSpace(string(out)); err != nil && reason != "" {
		return fmt.Errorf("%s (%w)", reason, err)
	}
	return err
}

func receiveDescriptor(socket int) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(socket, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	if err != nil {
		return -1, err
	}
	if fd := keeper.Descriptor(control[:n]); fd >= 0 {
		return fd, nil
	}
	return -1, errors.New("it sent no descriptor")
}
