package cryptfile

import (
	"encoding/binary"
	"path"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// A re-keyed file has two modification times. The stored file needs a new one:
// rsync skips a file with the same size and time, to the second, and would leave
// a mirror under a generation that is then pruned. The content keeps its old
// one, or a backup made through the mount would copy every file again.
//
// An extended attribute holds the old time. It counts only while the stored time
// is still the one that the re-key set, so the first write ends it. Where it
// cannot be set, or a copy has lost it, the content has the stored time.
const (
	timeAttribute = "user.tdefs.mtime"
	// rekeyedNsec is the fraction of every time that a re-key sets. It spares
	// all other files the look-up.
	rekeyedNsec = 123_456_789
)

// keptTime is the value of timeAttribute, in little-endian order.
type keptTime struct{ StoredSec, Sec, Nsec int64 }

// RekeyedTime returns the modification time to give the re-keyed copy fd, and
// notes on it the time of the content. old describes the file oldFD.
func RekeyedTime(fd, oldFD int, old *unix.Stat_t) unix.Timespec {
	stored := unix.Timespec{Sec: time.Now().Unix(), Nsec: rekeyedNsec}
	if stored.Sec == old.Mtim.Sec {
		stored.Sec++
	}
	content := *old
	ContentTime(&content, oldFD, "")
	value, err := binary.Append(nil, binary.LittleEndian, keptTime{stored.Sec, content.Mtim.Sec, content.Mtim.Nsec})
	if err != nil || unix.Fsetxattr(fd, timeAttribute, value, 0) != nil {
		stored.Nsec = 0
	}
	return stored
}

// ContentTime replaces the modification time in st, which describes a stored
// file, with that of its content. The file is name in the directory fd or, if
// name is empty, fd itself, which may be opened with O_PATH.
func ContentTime(st *unix.Stat_t, fd int, name string) {
	if st.Mtim.Nsec != rekeyedNsec || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return
	}
	var kept keptTime
	value := make([]byte, binary.Size(kept))
	n, err := unix.Getxattr(path.Join("/proc/self/fd", strconv.Itoa(fd), name), timeAttribute, value)
	if err != nil {
		return
	}
	if _, err := binary.Decode(value[:n], binary.LittleEndian, &kept); err == nil && kept.StoredSec == st.Mtim.Sec {
		st.Mtim = unix.Timespec{Sec: kept.Sec, Nsec: kept.Nsec}
	}
}
