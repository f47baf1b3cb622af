package keylog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math"
	"os"
	"os/user"
	"strconv"
	"time"

	"github.com/tdefs/tdefs/internal/escape"
	"github.com/tdefs/tdefs/keys"
)

// Event is what was done with a key.
type Event string

// The events. Scripts depend on the values.
const (
	Create     Event = "create"
	Unlock     Event = "unlock"
	AddSlot    Event = "add-slot"
	ChangeSlot Event = "change-slot"
	RemoveSlot Event = "remove-slot"
	Rotate     Event = "rotate"
	Prune      Event = "prune"
	Restore    Event = "restore"
)

// Record is one line of the log.
type Record struct {
	Time    time.Time `json:"time"`
	Command string    `json:"command"`
	Event   Event     `json:"event"`
	// Slot is the slot that was added, changed or removed, or else the one that
	// unlocked. It is empty after a failed unlock.
	Slot string `json:"slot"`
	// By is the slot that unlocked the keyring for a change to Slot.
	By         string `json:"by,omitempty"`
	Generation string `json:"generation,omitempty"`
	OK         bool   `json:"ok"`
	Reason     string `json:"reason,omitempty"`
	Actor
	Volume keys.ID `json:"volume"`
	Store  string  `json:"store"`
}

// Actor is the process that used a key.
type Actor struct {
	User string `json:"user"`
	UID  int    `json:"uid"`
	// LoginUser is who logged in, as the kernel has it, or else SUDO_USER.
	LoginUser string `json:"login_user,omitempty"`
	// SudoUser is SUDO_USER, where that is someone else.
	SudoUser string `json:"sudo_user,omitempty"`
	Host     string `json:"host"`
	PID      int    `json:"pid"`
}

// maxText bounds a name or a path, so that a record fits in a syslog message.
const maxText = 256

func clip(text string) string { return text[:min(len(text), maxText)] }

func now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }

// encode returns one line, whatever text the record holds.
func (r Record) encode() ([]byte, error) {
	var line bytes.Buffer
	encoder := json.NewEncoder(escape.JSON(&line))
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(r)
	return line.Bytes(), err
}

func whoAmI() Actor {
	host, _ := os.Hostname() // a record without it is better than none
	a := Actor{User: userName(strconv.Itoa(os.Getuid())), UID: os.Getuid(), Host: host, PID: os.Getpid()}
	sudoUser := clip(os.Getenv("SUDO_USER"))
	if a.LoginUser = cmp.Or(loginUser(), sudoUser); a.LoginUser != sudoUser {
		a.SudoUser = sudoUser
	}
	return a
}

// loginUser returns "" for a process that no login started, such as a service.
func loginUser() string {
	uid, err := os.ReadFile("/proc/self/loginuid")
	if err != nil || string(uid) == strconv.FormatUint(math.MaxUint32, 10) {
		return ""
	}
	return userName(string(uid))
}

// userName returns the number for a user who is not in /etc/passwd.
func userName(uid string) string {
	if u, err := user.LookupId(uid); err == nil {
		return clip(u.Username)
	}
	return uid
}
