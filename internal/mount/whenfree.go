package mount

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// freePoll is how often a busy mount is tried. The kernel has no event for its
// last user leaving.
const freePoll = 200 * time.Millisecond

// UnmountWhenFree is Unmount that waits for as long as m is busy or covered. It
// gives up, with no error, when gone is closed.
func UnmountWhenFree(m Entry, gone <-chan struct{}) error {
	for {
		table, err := ReadTable()
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(table, func(other Entry) bool { return other.Point == m.Point && other.SameFileSystem(m) }) {
			return nil
		}
		if top, _ := table.At(m.Point); top.SameFileSystem(m) {
			if err := unmountOnce(m.Point); err == nil {
				return nil
			} else if !errors.Is(err, unix.EBUSY) {
				return fmt.Errorf("cannot unmount %s: %w", m.Point, err)
			}
		}
		select {
		case <-gone:
			return nil
		case <-time.After(freePoll):
		}
	}
}
