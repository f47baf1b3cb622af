package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const swapFix = "turn it off with swapoff and remove it from /etc/fstab, or encrypt it with a random key in /etc/crypttab"

var octalEscape = regexp.MustCompile(`\\[0-3][0-7]{2}`)

// checkSwap checks where the server's memory, which holds rows, can be written.
func (a *auditor) checkSwap() {
	table, err := fs.ReadFile(a.system, "proc/swaps")
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // absent if the kernel cannot swap
		a.add(Finding{Warning, "swap", "", fmt.Sprintf("cannot list swap: %v", err), "see that swapon --show lists only encrypted devices"})
		return
	}
	areas := strings.Split(strings.TrimSpace(string(table)), "\n")[1:]
	if len(areas) == 0 {
		a.add(Finding{Level: OK, Check: "swap", Message: "there is no swap"})
	}
	for _, line := range areas {
		name := octalEscape.ReplaceAllStringFunc(strings.Fields(line)[0], func(escape string) string {
			b, _ := strconv.ParseUint(escape[1:], 8, 8) // the pattern admits only bytes
			return string([]byte{byte(b)})
		})
		level, verdict := a.judgeSwap(name)
		a.add(Finding{level, "swap", name, fmt.Sprintf("swap on %s %s", name, verdict), swapFix})
	}
}

func (a *auditor) judgeSwap(name string) (Level, string) {
	if device := path.Base(name); name == "/dev/"+device && strings.HasPrefix(device, "zram") {
		backing, err := fs.ReadFile(a.system, "sys/block/"+device+"/backing_dev")
		if err == nil && strings.TrimSpace(string(backing)) != "none" {
			return Warning, "can write back to " + strings.TrimSpace(string(backing))
		}
		return OK, "stays in memory"
	}
	// In a container, the host's swap is listed but cannot be seen.
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, name, 0, unix.STATX_TYPE, &stat); err != nil {
		return Warning, fmt.Sprintf("cannot be examined: %v", err)
	}
	major, minor := stat.Dev_major, stat.Dev_minor
	if stat.Mode&unix.S_IFMT == unix.S_IFBLK {
		major, minor = stat.Rdev_major, stat.Rdev_minor
	}
	if encryptedDevice(a.system, major, minor) {
		return OK, "is encrypted by dm-crypt"
	}
	if _, err := fs.Stat(a.system, devicePath(major, minor)); err != nil {
		return Warning, "is on a device that cannot be identified"
	}
	return Leak, "is not encrypted, and rows in the server's memory can be written there"
}

func devicePath(major, minor uint32) string {
	return fmt.Sprintf("sys/dev/block/%d:%d", major, minor)
}

// encryptedDevice reports whether all that is written to a block device passes
// through dm-crypt, as it does with LVM or RAID on LUKS.
func encryptedDevice(system fs.FS, major, minor uint32) bool {
	return encryptedStack(system, devicePath(major, minor))
}

func encryptedStack(system fs.FS, device string) bool {
	// cryptsetup names its integrity-only and verity devices CRYPT- too.
	if uuid, err := fs.ReadFile(system, device+"/dm/uuid"); err == nil && cryptUUID.Match(uuid) {
		return true
	}
	below, _ := fs.ReadDir(system, device+"/slaves") // a partition has none
	for _, entry := range below {
		if !encryptedStack(system, device+"/slaves/"+entry.Name()) {
			return false
		}
	}
	return len(below) > 0
}

var cryptUUID = regexp.MustCompile(`^CRYPT-(LUKS|PLAIN)`)

// checkCoreDumps warns if a crash of the running server would dump its memory.
func (a *auditor) checkCoreDumps() {
	var limit unix.Rlimit
	if a.PID == 0 || unix.Prlimit(a.PID, unix.RLIMIT_CORE, nil, &limit) != nil || limit.Cur == 0 {
		return
	}
	// A bare name is written in the data directory, which has its own check.
	pattern, err := fs.ReadFile(a.system, "proc/sys/kernel/core_pattern")
	if target := strings.TrimSpace(string(pattern)); err == nil && strings.ContainsAny(target, "/|") {
		a.add(Finding{Warning, "core_dump", "", "a crash of the server would send its memory to " + target,
			"start the server with a core size limit of 0 (LimitCORE=0 under systemd)"})
	}
}
