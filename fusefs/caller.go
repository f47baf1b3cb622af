package fusefs

import (
	"os"
	"runtime"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

var self = fuse.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}

// asCaller runs create so that what it makes belongs to the caller from the
// start: a chown afterwards could be lost in a crash. Only this thread changes
// its ids, and only for files.
func asCaller(caller fuse.Owner, create func() error) error {
	if self.Uid != 0 || caller == self {
		return create()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var caps [2]unix.CapUserData
	if err := unix.Capget(&header, &caps[0]); err != nil {
		return err
	}
	defer func() {
		// A thread may always take its effective ids back, and regains its capabilities.
		_ = unix.Setfsuid(int(self.Uid))
		_ = unix.Setfsgid(int(self.Gid))
		// A change of ids resets this flag to the system's default, which may
		// allow a core file with the keys in it.
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	}()
	// These calls report no failure. Made again, they return the id in force.
	_ = unix.Setfsgid(int(caller.Gid))
	_ = unix.Setfsuid(int(caller.Uid))
	gid, _ := unix.SetfsgidRetGid(-1)
	uid, _ := unix.SetfsuidRetUid(-1)
	if uint32(uid) != caller.Uid || uint32(gid) != caller.Gid {
		return unix.EPERM
	}
	// The thread lacks the caller's groups, and the kernel has checked access
	// already, so it takes back the capabilities that the change dropped.
	if err := unix.Capset(&header, &caps[0]); err != nil {
		return err
	}
	return create()
}
