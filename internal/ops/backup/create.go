package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/daemon/attest"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/postgres"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// CreateOptions say what to back up, and where to.
type CreateOptions struct {
	Stores []string
	Dir    string // absent or empty
	// Earlier, if not empty, is a backup with which the new one shares the files
	// that are the same, by hard links.
	Earlier string
	// User, if not nil, is the system user who connects to the server.
	User  *syscall.Credential
	Meter *progress.Meter
	// Warn may be called from several goroutines at once.
	Warn func(message string)
}

// Totals count a backup's regular files.
type Totals struct {
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
}

func (m *manifest) totals() (t Totals) {
	for _, e := range m.entries {
		if e.Type == regular {
			t.Files, t.Bytes = t.Files+1, t.Bytes+e.Size
		}
	}
	return t
}

// A creation is one run of Create.
type creation struct {
	CreateOptions
	manifest
	sources    sources
	earlier    *Backup // or nil
	out        *output
	unfinished *os.File     // the manifest, open from before the first write
	shared     atomic.Int64 // the bytes of the files that are links to the earlier backup
	// repairsPages is set if a torn read of a table or an index does no harm.
	repairsPages bool
}

// Create backs up the running cluster that the environment names, as psql reads
// it. It returns what the backup holds, and how many of those bytes it shares
// with the earlier one. If it fails, it removes what it made.
func Create(ctx context.Context, o CreateOptions) (all Totals, shared int64, err error) {
	c := &creation{CreateOptions: o}
	defer c.close()
	if err := c.open(ctx); err != nil {
		return all, 0, err
	}
	session, err := postgres.Connect(ctx, o.User, o.Warn)
	if err != nil {
		return all, 0, err
	}
	defer session.Close()
	dataDir, err := session.DataDir()
	if err != nil {
		return all, 0, err
	}
	if err := c.sources.findCluster(dataDir, &c.header); err != nil {
		return all, 0, err
	}
	if c.repairsPages, err = session.RepairsPages(); err != nil {
		return all, 0, err
	}
	// Now, so that hours of copying do not end at a daemon that cannot seal.
	if _, err := c.requestSeal(ctx, digest{}); err != nil {
		return all, 0, err
	}

	c.out, err = newOutput(o.Dir, func(out *output) (err error) {
		out.anyOwner = true
		c.unfinished, err = out.create(unfinishedName)
		return err
	})
	if err != nil {
		return all, 0, err
	}
	defer c.unfinished.Close() //nolint:errcheck // publish syncs it
	if err = c.copyAll(ctx, session, dataDir); err == nil {
		err = c.publish(ctx)
	}
	if err != nil {
		c.discard()
		return all, 0, fmt.Errorf("no backup was made: %w", explain(ctx, err, o.Dir))
	}
	return c.totals(), c.shared.Load(), nil
}

// explain prefers the reason why ctx ended to whatever failed because of that.
func explain(ctx context.Context, err error, dir string) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return failure.WithHint(err, "make room on the file system of %s, or choose another", dir)
	}
	return err
}

func (c *creation) open(ctx context.Context) (err error) {
	for i, dir := range c.Stores {
		s, err := openSource(ctx, dir, i)
		if err != nil {
			return err
		}
		c.sources, c.Volumes = append(c.sources, s), append(c.Volumes, s.volume)
		if slices.ContainsFunc(c.sources[:i], func(other *source) bool { return other.Path() == s.Path() }) {
			return failure.New(failure.Usage, "the store %s is named twice", s.Path())
		}
	}
	if err := c.sources.checkOutside(c.Dir); err != nil {
		return err
	}
	if err := checkEmpty(c.Dir); err != nil || c.Earlier == "" {
		return err
	}
	c.earlier, err = openEarlier(c.Earlier, c.Dir)
	return err
}

func (c *creation) close() {
	// Nothing here has anything left to write.
	for _, s := range c.sources {
		_ = s.Close()
	}
	if c.earlier != nil {
		_ = c.earlier.Close()
	}
	if c.out != nil {
		_ = c.out.Close()
	}
}

func (c *creation) discard() {
	// The manifest goes first, and the mark of an unfinished backup last.
	names := []string{manifestName, postgres.LabelFile, postgres.MapFile}
	for _, s := range c.sources {
		names = append(names, s.dir)
	}
	c.out.discard(append(names, unfinishedName)...)
}

func (c *creation) copyAll(ctx context.Context, session *postgres.Session, dataDir string) error {
	c.Created = time.Now().UTC().Truncate(time.Second)
	if err := session.StartBackup(); err != nil {
		return err
	}
	if err := c.measure(ctx); err != nil {
		return err
	}
	if err := c.copyStores(ctx, true); err != nil {
		return err
	}
	end, err := session.StopBackup()
	if err != nil {
		return err
	}
	// The archiver works meanwhile.
	if err := c.out.syncAll(c.unfinished); err != nil {
		return err
	}
	if err := session.AwaitArchive(dataDir, end.LastWAL, c.Warn); err != nil {
		return err
	}
	// One of the other volumes may be the WAL archive, which only now has all
	// that the backup needs.
	if err := c.copyStores(ctx, false); err != nil {
		return err
	}
	return errors.Join(c.addText(ctx, postgres.MapFile, end.Map), c.addText(ctx, postgres.LabelFile, end.Label))
}

// measure tells the meter about how much there is to copy.
func (c *creation) measure(ctx context.Context) error {
	var t Totals
	for _, s := range c.sources {
		err := walk(ctx, s.Data(), s.data("."), func(e *store.Entry) error {
			if s.leftOut(e.Path) {
				return fs.SkipDir
			} else if e.IsRegular() {
				t.Files, t.Bytes = t.Files+1, t.Bytes+e.Stat.Size
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	c.Meter.SetTotal(t.Bytes, t.Files)
	return nil
}

func (c *creation) copyStores(ctx context.Context, holdingData bool) error {
	for _, s := range c.sources {
		if s.holdsData == holdingData {
			if err := c.copyStore(ctx, s); err != nil {
				return err
			}
		}
	}
	return nil
}

// addText adds a file with the given content.
func (c *creation) addText(ctx context.Context, name, text string) (err error) {
	e := &entry{Path: Name(name), Type: regular, Mode: 0o600, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Modified: time.Now().UnixNano()}
	c.entries = append(c.entries, e)
	return c.writeFile(ctx, e, strings.NewReader(text), int64(len(text)))
}

// publish makes the backup durable, and only then gives the manifest its name.
func (c *creation) publish(ctx context.Context) error {
	if err := c.write(c.unfinished, func(d digest) (attest.Seal, error) { return c.requestSeal(ctx, d) }); err != nil {
		return err
	}
	if err := c.out.syncAll(c.unfinished); err != nil {
		return err
	}
	if err := c.out.Rename(unfinishedName, manifestName); err != nil {
		return err
	}
	return c.out.sync(".")
}

func (c *creation) requestSeal(ctx context.Context, d digest) (attest.Seal, error) {
	s := c.sources[c.Cluster]
	generations := s.generations
	if generations == nil {
		generations = []keys.ID{s.daemon.Generation}
	}
	seal, err := attest.Request(ctx, s.Dir(), d, generations)
	if err != nil {
		return seal, failure.WithHint(fmt.Errorf("cannot have the manifest sealed for %s: %w", s.Path(), err),
			"run this as root or as the daemon's owner; if the daemon is older than this tdefs, mount the volume again")
	}
	return seal, nil
}
