package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/keylog"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// A Kind is a sort of finding. Scripts depend on the values.
type Kind string

// The kinds of finding.
const (
	Missing Kind = "missing"
	Extra   Kind = "extra"
	Changed Kind = "changed" // or unreadable
	Forged  Kind = "forged"
)

// A Finding is one way in which a backup is not as it was made.
type Finding struct {
	Path   string `json:"path"` // from the top of the backup
	Kind   Kind   `json:"kind"`
	Detail string `json:"detail,omitempty"`
}

func (f Finding) String() string {
	if f.Detail == "" {
		return fmt.Sprintf("%s: %s", f.Path, f.Kind)
	}
	return fmt.Sprintf("%s: %s: %s", f.Path, f.Kind, f.Detail)
}

// A Report is the outcome of holding a backup against its manifest.
type Report struct {
	Backup  string    `json:"backup"`
	Created time.Time `json:"created,omitzero"`
	// Authentic is set if a key showed the manifest to be the one that was sealed.
	Authentic bool `json:"authentic"`
	Totals
	Findings []Finding `json:"findings"`
}

// Verify reads every file of the backup from the disk. With keys, which may be
// nil, it checks the manifest's seal too. Damage is in the report; the error is
// for a check that could not be made.
func (b *Backup) Verify(ctx context.Context, set *keys.Set, meter *progress.Meter) (*Report, error) {
	report := b.checkManifest(set)
	if b.manifest == nil {
		return report, nil
	}
	return report, b.compare(ctx, report, meter, nil)
}

func (b *Backup) checkManifest(set *keys.Set) *Report {
	r := &Report{Backup: b.path, Findings: []Finding{}}
	if b.fault != nil {
		r.Findings = append(r.Findings, *b.fault)
	}
	if b.manifest == nil {
		return r
	}
	r.Created, r.Totals = b.Created, b.totals()
	if set != nil && b.fault == nil && !b.unverified {
		if err := b.seal.Check(set, b.sealed); err != nil {
			r.Findings = append(r.Findings, Finding{manifestName, Forged, err.Error()})
		} else {
			r.Authentic = true
		}
	}
	return r
}

// A copier is given each file that a comparison is about to read. It calls read
// with where the content is to go.
type copier func(e *entry, read func(sink) error) error

func discardContent([]byte, int64) error { return nil }

// A comparison holds the files of a backup against its manifest.
type comparison struct {
	unseen map[string]*entry
	tops   map[string]bool // the top directories of the stores
	files  *errgroup.Group
	meter  *progress.Meter
	copy   copier

	mu     sync.Mutex // guards report
	report *Report
}

// compare adds to the report what differs from the manifest. copyTo may be nil.
func (b *Backup) compare(ctx context.Context, report *Report, meter *progress.Meter, copyTo copier) error {
	top, err := b.root.Open(".")
	if err != nil {
		return err
	}
	defer top.Close() //nolint:errcheck // only read
	c := &comparison{unseen: make(map[string]*entry, len(b.entries)), tops: map[string]bool{}, meter: meter, copy: copyTo, report: report}
	if copyTo == nil {
		c.copy = func(_ *entry, read func(sink) error) error { return read(discardContent) }
	}
	for _, e := range b.entries {
		c.unseen[string(e.Path)] = e
	}
	for i := range b.Volumes {
		c.tops[storeDir(i)] = true
	}
	meter.SetTotal(report.Bytes, report.Files)
	c.files, ctx = errgroup.WithContext(ctx)
	c.files.SetLimit(workers)
	walkErr := walk(ctx, top, "", func(found *store.Entry) error { return c.visit(ctx, found) })
	if err := cmp.Or(c.files.Wait(), walkErr); errors.Is(err, fs.ErrPermission) {
		return failure.WithHint(err, "run this as root")
	} else if err != nil {
		return err
	}
	for name := range c.unseen {
		c.add(name, Missing, "")
	}
	slices.SortFunc(report.Findings, func(a, b Finding) int { return cmp.Compare(a.Path, b.Path) })
	return nil
}

func (c *comparison) add(name string, kind Kind, detail string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report.Findings = append(c.report.Findings, Finding{name, kind, detail})
}

// unlisted reports whether a name may be in a backup without being in its
// manifest. A key log appears when check or export unlocks one of its stores.
func (c *comparison) unlisted(name string) bool {
	dir, base := path.Dir(name), path.Base(name)
	return name == manifestName || isLostAndFound(name) || c.tops[dir] && (base == keylog.Name || base == keylog.OldName)
}

func (c *comparison) visit(ctx context.Context, found *store.Entry) error {
	e, listed := c.unseen[found.Path]
	delete(c.unseen, found.Path)
	switch is := typeOf(&found.Stat); {
	case !listed && c.unlisted(found.Path):
		return fs.SkipDir
	case !listed:
		c.add(found.Path, Extra, "")
	case is != e.Type:
		c.add(found.Path, Changed, fmt.Sprintf("it is a %s, and was a %s", is, e.Type))
	case is == symlink:
		target, err := readLink(found)
		if err == nil && target != e.Target {
			c.add(found.Path, Changed, fmt.Sprintf("it leads to %s, and led to %s", target, e.Target))
		}
		return err
	case is == regular && found.Stat.Size != e.Size:
		c.add(found.Path, Changed, fmt.Sprintf("it has %d bytes, and had %d", found.Stat.Size, e.Size))
	case is == regular:
		f, err := found.Open(unix.O_RDONLY)
		if err != nil {
			return err
		}
		c.files.Go(func() error {
			defer f.Close() //nolint:errcheck // only read
			return c.copy(e, func(to sink) error { return c.read(ctx, f, e, to) })
		})
	}
	return nil
}

// read passes a file to a sink, and adds a finding unless it is as e says.
func (c *comparison) read(ctx context.Context, f *os.File, e *entry, to sink) error {
	var sinkErr error
	_, sum, err := stream(ctx, fromDisk(f), e.Size, func(piece []byte, offset int64) error {
		c.meter.Add(int64(len(piece)), 0)
		sinkErr = to(piece, offset)
		return sinkErr
	})
	switch {
	case sinkErr != nil || ctx.Err() != nil:
		return cmp.Or(sinkErr, context.Cause(ctx))
	case err != nil:
		c.add(string(e.Path), Changed, "it cannot be read: "+err.Error())
	case sum != e.SHA256:
		c.add(string(e.Path), Changed, "its content is not what was backed up")
	}
	c.meter.Add(0, 1)
	return nil
}
