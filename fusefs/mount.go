// Package fusefs serves a volume, decrypted, through FUSE. Start with
// [MountVolume], which the example shows. [Mount] is for a caller that looks
// after the store itself.
//
// The package touches the store, /dev/fuse and the mount point, and sets the
// process's umask.
package fusefs

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/tdefs/tdefs/internal/fusedev"
	"github.com/tdefs/tdefs/internal/keeper"
	"github.com/tdefs/tdefs/internal/lease"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/tree"
	"github.com/tdefs/tdefs/keys"
	"golang.org/x/sys/unix"
)

// cacheTime is how long the kernel may trust names and attributes. The store's
// lock means that nothing changes them behind its back.
const cacheTime = time.Hour

// Options describes a mount.
type Options struct {
	// Data is the store's data directory. The caller must hold the store's lock,
	// and keep Data open, until Wait returns.
	Data *os.File
	Keys *keys.Set
	// Source is what the mount table shows as the device: the store's path.
	Source   string
	ReadOnly bool
	// Context, if set, is the SELinux label of every file, as with the mount option context=.
	Context string
	// Preload lets processes that have loaded libtdefs.so read and write the stored
	// files themselves. The kernel then caches no plaintext, which slows all others.
	Preload bool
	// Logger defaults to slog.Default.
	Logger *slog.Logger
	// Wrap, if set, may put a layer around the file system, such as metrics.
	Wrap func(fuse.RawFileSystem) fuse.RawFileSystem
	// Keeper is for the tdefs daemon, whose mounts outlive the process that serves
	// them. Its type is internal, so other programs leave it nil.
	Keeper *keeper.Link
}

// Server is a mounted file system.
type Server struct {
	fs   *fileSystem
	tree *tree.Tree
	done chan struct{}
	err  error // set before done is closed
}

// Mount mounts the file system, as type fuse.tdefs, and returns once it answers.
// Root's mount is open to all users, subject to the files' modes. Mount sets
// the process's umask to 0, since the kernel has applied each caller's own.
//
// The process should not use its own mount. Package os can deadlock when it
// opens a file there, and a process that is killed while it waits for its own
// answer can never exit.
func Mount(mountpoint string, o Options) (*Server, error) {
	if o.Logger == nil {
		o.Logger = slog.Default()
	}
	t, err := tree.New(o.Data, o.Keys, o.Logger)
	if err != nil {
		return nil, err
	}
	unix.Umask(0)
	fs := newFileSystem(t, o.Logger)
	var served fuse.RawFileSystem = fs
	if o.Wrap != nil {
		served = o.Wrap(fs)
		fs.timer, _ = served.(earlySyncTimer)
	}
	device := fusedev.Options{
		Source: o.Source, Type: "tdefs", ReadOnly: o.ReadOnly, Protocol: protocol, Predictor: fs, Logger: o.Logger, Keeper: o.Keeper,
	}
	if o.Context != "" {
		if device.Context, err = mount.ParseContext(o.Context); err != nil {
			return nil, errors.Join(err, t.Close())
		}
	}
	if o.Preload {
		device.Protocol.ExtraCapabilities |= fuse.CAP_DIRECT_IO_ALLOW_MMAP
		if fs.leases, err = lease.NewTable(o.Data, leaseKernel{fs}, o.Logger); err != nil {
			return nil, fmt.Errorf("prepare the direct path: %w", err)
		}
	}
	if o.Keeper == nil || o.Keeper.Origin == keeper.FirstStart {
		fs.conn, err = fusedev.Mount(served, mountpoint, device)
	} else {
		fs.conn, err = fusedev.Resume(served, device)
	}
	if err == nil {
		err = fs.keep(o.Keeper)
	}
	if err != nil {
		fs.leases.Close()
		return nil, fmt.Errorf("mount FUSE: %w", err)
	}
	s := &Server{fs: fs, tree: t, done: make(chan struct{})}
	go s.serve()
	return s, nil
}

func (s *Server) serve() {
	defer close(s.done)
	var reopening sync.WaitGroup
	reopening.Go(func() {
		s.fs.files.reopenAll()
		s.fs.leases.Start()
	})
	reopening.Go(s.fs.dirs.reopenAll)
	err := s.fs.conn.Serve()
	s.fs.leases.Close()
	reopening.Wait()
	s.err = errors.Join(err, s.tree.Close(), s.fs.records.close())
}

// Pause lets the tdefs daemon hand the mount to another process. It holds new
// requests back until resume is called, and waits for those under way. If they
// take longer than limit, it lets all go on and returns nil.
func (s *Server) Pause(limit time.Duration) (resume func()) {
	resumeLingering := s.tree.PauseLingering()
	if resumeLingering == nil {
		return nil
	}
	resumeRequests := s.fs.conn.Pause(limit)
	if resumeRequests == nil {
		resumeLingering()
		return nil
	}
	resumeLeases := s.fs.leases.Suspend()
	s.tree.Settle()
	return func() {
		resumeLeases()
		resumeRequests()
		resumeLingering()
	}
}

var protocol = fuse.MountOptions{
	// Read-ahead shares this limit with asynchronous writes, which a frozen disk holds up.
	MaxBackground:            256,
	ExplicitDataCacheControl: true,
	EnableSymlinkCaching:     true,
	ExtraCapabilities:        fuse.CAP_HANDLE_KILLPRIV_V2 | fuse.CAP_ASYNC_DIO,
	// Their values would be stored in the clear.
	DisableXAttrs: true,
	// Listing a directory should not make a node of every entry.
	DisableReadDirPlus: true,
}

// Wait returns once the file system has been unmounted and its files are
// closed. It does not sync the store.
func (s *Server) Wait() error {
	<-s.done
	return s.err
}

// Tree lets the tdefs daemon re-key the mounted files. Its type is internal, so
// other programs have no use for it.
func (s *Server) Tree() *tree.Tree { return s.tree }
