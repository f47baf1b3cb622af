package transfer

import (
	"os"

	"golang.org/x/sys/unix"
)

// attrs are what a copy keeps of its source's inode. The journal stores them.
type attrs struct {
	UID, GID     uint32
	Mode         uint32 // with the file's type
	Atime, Mtime unix.Timespec
}

func attrsOf(st *unix.Stat_t) attrs {
	return attrs{UID: st.Uid, GID: st.Gid, Mode: st.Mode, Atime: st.Atim, Mtime: st.Mtim}
}

// apply sets the attributes of a name. chmod has no way to refuse a link, so
// either name is "." or d is a directory that only this process can write to.
func (a attrs) apply(d *dir, name string) error {
	// The owner comes first, because changing it clears the set-id bits.
	if err := unix.Fchownat(d.fd, name, int(a.UID), int(a.GID), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return d.wrap("set the owner of", name, err)
	}
	if err := unix.UtimesNanoAt(d.fd, name, []unix.Timespec{a.Atime, a.Mtime}, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return d.wrap("set the times of", name, err)
	}
	if a.Mode&unix.S_IFMT == unix.S_IFLNK {
		return nil
	}
	return d.wrap("set the mode of", name, unix.Fchmodat(d.fd, name, a.Mode&0o7777, 0))
}

// keptBy reports whether a copy has these attributes. The access time does not count.
func (a attrs) keptBy(st *unix.Stat_t) bool {
	return st.Uid == a.UID && st.Gid == a.GID && st.Mode == a.Mode && sameTime(a.Mtime, st.Mtim)
}

// sameTime allows for a destination whose clock is coarser than the source's.
func sameTime(source, copied unix.Timespec) bool {
	for _, unit := range []int64{1, 100, 1e3, 1e6, 1e9} {
		if copied.Sec == source.Sec && copied.Nsec == source.Nsec-source.Nsec%unit {
			return true
		}
	}
	return false
}

// seal makes a directory the caller's alone. When that is root, no database can start in it.
func seal(d *dir) error {
	if err := unix.Fchown(d.fd, os.Geteuid(), -1); err != nil {
		return d.wrap("set the owner of", ".", err)
	}
	return d.wrap("set the mode of", ".", unix.Fchmod(d.fd, 0o700))
}

// unchanged reports whether a source file is still as it was. Its change time
// says so best, but also moves when another of its names is deleted.
func unchanged(was, now *unix.Stat_t, hardLinked bool) bool {
	return identityOf(was) == identityOf(now) && was.Size == now.Size && was.Mtim == now.Mtim &&
		attrsOf(was).keptBy(now) && (hardLinked || was.Ctim == now.Ctim)
}
