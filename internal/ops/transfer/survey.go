package transfer

import (
	"context"
	"hash/maphash"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
)

// A survey is a first pass over the source. It changes nothing, and finds
// what would stop the transfer while there is still nothing to undo.
type survey struct {
	*transfer
	Result

	clusters []string        // directories that may be PostgreSQL's
	controls map[string]bool // paths of control files

	seed maphash.Seed
	sum  uint64 // of every file's name, inode and times, in any order

	blockSize int64
	occupied  int64 // bytes that the source's files take on their disk
	needed    int64 // bytes that their copies will take
	largest   int64 // bytes that the largest copy will take

	mount    uint64
	groups   []int
	secrets  map[identity]bool
	warnings warnings
}

// survey also calls check for each entry.
func (t *transfer) survey(ctx context.Context, check func(*survey, entry) error) (*survey, error) {
	room, err := t.disk.space()
	if err != nil {
		return nil, err
	}
	groups, err := os.Getgroups()
	if err != nil {
		return nil, err
	}
	s := &survey{
		transfer: t, Result: Result{Resumed: t.resumed}, controls: map[string]bool{},
		seed: maphash.MakeSeed(), blockSize: max(room.blockSize, 512), mount: mountOf(t.from.root, "."),
		groups: append(groups, os.Getegid()), secrets: map[identity]bool{}, warnings: newWarnings(t),
	}
	for _, secret := range t.Secrets {
		var st unix.Stat_t
		if unix.Stat(secret, &st) == nil {
			s.secrets[identityOf(&st)] = true
		}
	}
	root, err := t.from.root.stat(".")
	if err != nil {
		return nil, err
	}
	if err := s.checkOwner(entry{parent: t.from.root, name: ".", stat: root}); err != nil {
		return nil, err
	}
	destination, err := t.to.root.stat(".")
	if err != nil {
		return nil, err
	}
	err = t.from.walk(func(e entry) error {
		if identityOf(e.stat) == identityOf(destination) { // through a bind mount
			return failure.New(failure.Failed, "%s is the destination itself", e).
				WithHint("keep the store and the plain directory apart")
		}
		if err := s.count(e); err != nil {
			return err
		}
		if err := check(s, e); err != nil {
			return err
		}
		return context.Cause(ctx)
	}, nil)
	if err != nil {
		return nil, err
	}
	t.Meter.SetTotal(s.Bytes, s.Files)
	return s, nil
}

func (s *survey) count(e entry) error {
	if slices.Contains(s.to.hidden, e.path) && e.path != lostAndFound {
		return failure.New(failure.Failed, "%s has a name that tdefs needs for itself", e).WithHint("rename it")
	}
	if err := s.checkOwner(e); err != nil {
		return err
	}
	s.warnings.note(e)
	if e.isDir() {
		s.occupied += s.blockSize
		s.needed += s.blockSize
		return nil
	}
	s.Files++
	s.Bytes += s.from.size(e.stat)
	s.sum += s.hash(e)

	footprint, names := s.footprint(e.stat, s.blockSize), max(1, int64(e.stat.Nlink))
	s.occupied += e.stat.Blocks * 512 / names
	s.needed += footprint / names
	s.largest = max(s.largest, footprint)

	if e.name == pidFile {
		s.addCluster(path.Dir(e.path))
	} else if e.path == controlFile || strings.HasSuffix(e.path, "/"+controlFile) {
		s.controls[e.path] = true
		s.addCluster(path.Dir(path.Dir(e.path)))
	}
	return nil
}

func (s *survey) addCluster(clusterPath string) {
	if !slices.Contains(s.clusters, clusterPath) {
		s.clusters = append(s.clusters, clusterPath)
	}
}

// checkOwner fails if the caller could not give the copy its source's owner.
func (s *survey) checkOwner(e entry) error {
	if me := os.Geteuid(); me == 0 || int(e.stat.Uid) == me && slices.Contains(s.groups, int(e.stat.Gid)) {
		return nil
	}
	return failure.New(failure.Failed, "cannot keep the owner (%d:%d) of %s", e.stat.Uid, e.stat.Gid, e).
		WithHint("run this as root")
}

// footprint estimates the space that a file's copy takes.
func (t *transfer) footprint(st *unix.Stat_t, blockSize int64) int64 {
	size := t.from.size(st)
	if size == 0 {
		return 0
	}
	blocks := func(n int64) int64 { return (n + blockSize - 1) / blockSize * blockSize }
	holes := max(0, blocks(st.Size)-st.Blocks*512)
	return max(blockSize, blocks(t.to.format.storedSize(size))-holes)
}

func (s *survey) hash(e entry) uint64 {
	type state struct {
		path         string
		ino          uint64
		size         int64
		mtime, ctime unix.Timespec
	}
	return maphash.Comparable(s.seed, state{e.path, e.stat.Ino, e.stat.Size, e.stat.Mtim, e.stat.Ctim})
}

// stillHolds reports whether no file has come, gone or changed since the survey.
func (s *survey) stillHolds() (bool, error) {
	var sum uint64
	err := s.from.walk(func(e entry) error {
		if !e.isDir() {
			sum += s.hash(e)
		}
		return nil
	}, nil)
	return sum == s.sum, err
}

// controlFiles visits the control file of each cluster in the source.
func (s *survey) controlFiles(visit func(entry) error) error {
	source := cursor{root: s.from.root}
	defer source.close()
	for control := range s.controls {
		e, err := source.find(control)
		if err != nil {
			return err
		}
		if err := visit(e); err != nil {
			return err
		}
	}
	return nil
}

// allButControlFiles visits the rest of the source, except for its directories.
func (s *survey) allButControlFiles(visit func(entry) error) error {
	return s.from.walk(func(e entry) error {
		if e.isDir() || s.controls[e.path] {
			return nil
		}
		return visit(e)
	}, nil)
}

// refuseServers fails if PostgreSQL runs in any cluster of the source, and returns those that crashed.
func (s *survey) refuseServers() (crashed []string, err error) {
	for _, clusterPath := range s.clusters {
		cluster, err := s.from.root.descend(clusterPath)
		if err != nil {
			return nil, err
		}
		stale, err := refuseRunning(cluster)
		cluster.close()
		if err != nil {
			return nil, err
		}
		if stale {
			crashed = append(crashed, cluster.path)
		}
	}
	return crashed, nil
}
