package keyguard

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxLinks is how many links in a row the kernel follows.
const maxLinks = 40

// takenAway reports whether a keyring outside the store was on a file system
// that has been unmounted, such as a USB stick. That is no loss, and a copy must
// not appear on the disk beneath, nor beside a link to it.
func (g *Guard) takenAway() bool {
	device, linked := g.medium()
	return (linked || !g.inStore()) && (g.Newest() == nil || device != g.device.Load())
}

// medium returns the device of the keyring's directory, or of its nearest parent
// that exists, and whether the keyring's name is a link, which may dangle.
func (g *Guard) medium() (device uint64, linked bool) {
	path := g.path
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if linked = true; !filepath.IsAbs(target) {
			dir, _ := filepath.EvalSymlinks(filepath.Dir(path)) // a link was just read in it
			target = filepath.Join(dir, target)
		}
		path = target
	}
	var st unix.Stat_t
	for dir := filepath.Dir(path); unix.Stat(dir, &st) != nil && dir != filepath.Dir(dir); {
		dir = filepath.Dir(dir)
	}
	return st.Dev, linked
}
