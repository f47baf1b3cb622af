package keyguard

import (
	"fmt"
	"os"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/keys"
)

// Alarm says that the keyring's file no longer opens the volume.
type Alarm struct {
	Problem string `json:"problem"`
	// Rescued is the path of the copy. If it is empty, Problem says why.
	Rescued string `json:"rescued,omitempty"`
	// Unreadable means that the file may be whole, as on a disk that has failed.
	Unreadable bool `json:"unreadable,omitempty"`
}

// LastCopy reports whether the daemon's copy is the only one. A nil Alarm is none.
func (a *Alarm) LastCopy() bool { return a != nil && a.Rescued == "" && !a.Unreadable }

func (a *Alarm) Error() string {
	if a.Rescued == "" {
		return a.Problem
	}
	return a.Problem + "; a copy is in " + a.Rescued
}

// Failure returns the alarm with its exit code and what to do, or nil for no alarm.
func (a *Alarm) Failure() error {
	switch {
	case a == nil:
		return nil
	case a.Rescued == "":
		return failure.New(failure.Damage, "%w", a).
			WithHint("save the daemon's copy to another disk with 'tdefs key backup', and put it back with 'tdefs key restore'")
	}
	return failure.New(failure.Damage, "%w", a).WithHint("put the copy back with 'tdefs key restore'")
}

// Left returns the alarm that a daemon left behind for the keyring at path, or
// nil. Without a rescued copy, a missing keyring may just be kept elsewhere.
func Left(path string) *Alarm {
	if _, err := os.Lstat(path + keys.RescuedSuffix); err != nil {
		return nil
	}
	if _, err := keys.Peek(path); err != nil {
		return &Alarm{Problem: fmt.Sprintf("the keyring was lost while the volume was mounted: %v", err), Rescued: path + keys.RescuedSuffix}
	}
	return nil
}
