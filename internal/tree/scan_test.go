package tree

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/tdefs/tdefs/internal/store"
	"golang.org/x/sys/unix"
)

// A finder lists the inodes that a scan shows it, and calls meddle after each.
type finder struct {
	f      *fixture
	inodes []uint64
	meddle func()
}

func (s *finder) saw(inode uint64) {
	if s.inodes = append(s.inodes, inode); s.meddle != nil {
		s.meddle()
	}
}

func (s *finder) Walk(dir *os.File, _ string) error {
	return store.Walk(dir, func(e *store.Entry, _ error) error {
		s.saw(e.Stat.Ino)
		return nil
	})
}

func (s *finder) Visit(n *Node) error {
	var st unix.Stat_t
	err := s.f.Stat(n, &st)
	s.saw(st.Ino)
	return err
}

// The changes are made from within the scan, so one that waited for it would hang.
func TestAScanMissesNoFileThatMoves(t *testing.T) {
	for seed := range uint64(40) {
		f, r := newFixture(t), rand.New(rand.NewPCG(seed, 0))
		var st unix.Stat_t
		dirs, nodes, inodes := []*Node{f.root}, []*Node{}, []uint64{}
		names := 0
		somewhere := func() (*Node, string) {
			names++
			return dirs[r.IntN(len(dirs))], fmt.Sprint(names)
		}
		add := func(isDir bool) *Node {
			dir, name := somewhere()
			n, err := f.Make(dir, name, &st, func(fd int) error {
				if isDir {
					return unix.Mkdirat(fd, name, 0o700)
				}
				return unix.Mknodat(fd, name, unix.S_IFREG|0o600, 0)
			})
			must(t, err)
			if nodes = append(nodes, n); isDir {
				dirs = append(dirs, n)
			}
			return n
		}
		for i := range 24 {
			if add(i%3 == 0).kind == unix.S_IFREG {
				inodes = append(inodes, st.Ino)
			}
		}
		s := &finder{f: f, meddle: func() {
			n, other := nodes[r.IntN(len(nodes))], nodes[r.IntN(len(nodes))]
			if len(n.links) == 0 || len(other.links) == 0 {
				return
			}
			from, with := n.links[0], other.links[0]
			dir, name := somewhere()
			var err error
			switch kind := r.IntN(12); {
			case kind == 0 && n.kind == unix.S_IFREG: // it lives on, since it is not forgotten
				err = f.Remove(from.parent, from.name, 0)
			case kind == 1:
				add(true)
			case kind < 4 && n.kind == unix.S_IFREG:
				_, err = f.Link(n, dir, name, &st)
				err = errors.Join(err, f.Remove(from.parent, from.name, 0))
			case kind < 6:
				err = f.Rename(from.parent, from.name, with.parent, with.name, unix.RENAME_EXCHANGE)
			default:
				err = f.Rename(from.parent, from.name, dir, name, 0)
			}
			if !errors.Is(err, unix.EINVAL) { // a directory cannot move into itself
				must(t, err)
			}
		}}
		must(t, f.Scan(s))
		for _, inode := range inodes {
			if !slices.Contains(s.inodes, inode) {
				t.Fatalf("seed %d: the scan missed inode %d", seed, inode)
			}
		}
		for _, n := range nodes {
			f.Forget(n, n.lookups)
		}
		if len(f.byID) != 1 || len(f.unnamed) != 0 {
			t.Fatalf("seed %d: %d nodes outlive their lookups", seed, len(f.byID)-1)
		}
	}
}
