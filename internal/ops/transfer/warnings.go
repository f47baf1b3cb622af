package transfer

import (
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// maxExamples limits the warnings of one kind; the rest are counted.
	maxExamples = 10
	// maxOpenGroups limits the hard-link groups that are remembered while
	// their other names are looked for. After pg_upgrade --link, every file is one.
	maxOpenGroups = 20_000
)

// A topic gathers the warnings of one kind.
type topic struct {
	examples []string
	more     int
}

func (t *topic) add(format string, args ...any) {
	if len(t.examples) == maxExamples {
		t.more++
		return
	}
	t.examples = append(t.examples, fmt.Sprintf(format, args...))
}

// An openGroup is a hard-linked file, some of whose names have not been seen.
type openGroup struct {
	path    string
	missing uint64
}

// warnings gathers what a transfer cannot carry along.
type warnings struct {
	t                           *transfer
	symlinks, hardLinks, xattrs topic
	groups                      map[identity]openGroup
	untracked                   bool // there were more than maxOpenGroups
}

func newWarnings(t *transfer) warnings {
	return warnings{t: t, groups: map[identity]openGroup{}}
}

func (w *warnings) note(e entry) {
	if e.isSymlink() {
		w.noteSymlink(e)
	}
	if e.isDir() || e.stat.Nlink < 2 {
		return
	}
	id := identityOf(e.stat)
	switch group, seen := w.groups[id]; {
	case seen && group.missing == 1:
		delete(w.groups, id)
	case seen:
		w.groups[id] = openGroup{group.path, group.missing - 1}
	case len(w.groups) < maxOpenGroups && !w.untracked:
		w.groups[id] = openGroup{e.String(), uint64(e.stat.Nlink) - 1} //nolint:unconvert // 32 bits on arm64
	default:
		w.untracked = true
	}
}

func (w *warnings) noteSymlink(e entry) {
	target, err := e.parent.readLink(e.name)
	if err != nil {
		return // the copy will report it
	}
	root := w.t.from.root.path
	switch {
	case path.IsAbs(target) && strings.HasPrefix(path.Clean(target)+"/", root+"/"):
		w.symlinks.add("symbolic link %s leads to %s, which will exist only if the volume is mounted on %s", e, target, root)
	case path.IsAbs(target) || !filepath.IsLocal(path.Join(path.Dir(e.path), target)):
		w.symlinks.add("symbolic link %s leads out of the tree, to %s: the link is kept, but what it leads to is neither copied nor encrypted", e, target)
	}
}

// noteXattrs looks for extended attributes, which a volume does not hold.
func (w *warnings) noteXattrs(e entry, fd int) {
	if size, err := unix.Flistxattr(fd, nil); err != nil || size == 0 {
		return
	}
	list := make([]byte, 64<<10) // the kernel's limit
	size, err := unix.Flistxattr(fd, list)
	if err != nil {
		return
	}
	for name := range strings.SplitSeq(string(list[:size]), "\x00") {
		// Every file has an SELinux label, and the mount gives it a new one.
		if name != "" && name != "security.selinux" {
			w.xattrs.add("the extended attributes and ACLs of %s (%s) are not kept", e, name)
			return
		}
	}
}

func (w *warnings) report() {
	byPath := func(a, b openGroup) int { return strings.Compare(a.path, b.path) }
	for _, group := range slices.SortedFunc(maps.Values(w.groups), byPath) {
		w.hardLinks.add("%s has a hard link from outside the tree, which keeps the old content and is no longer tied to the copy", group.path)
	}
	for _, t := range []*topic{&w.symlinks, &w.hardLinks, &w.xattrs} {
		for _, example := range t.examples {
			w.t.warn("%s", example)
		}
		if t.more > 0 {
			w.t.warn("and %d more like it", t.more)
		}
	}
	if w.untracked {
		w.t.warn("only the first %d hard-linked files were checked for links from outside the tree", maxOpenGroups)
	}
	w.groups = nil
}
