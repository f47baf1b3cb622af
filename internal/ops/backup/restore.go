package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/postgres"
	"github.com/tdefs/tdefs/internal/progress"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// staging is the directory in a new store that holds all of it until it is
// verified and durable. Until then tdefs does not take the store for one.
const staging = "unfinished-restore"

// RestoreOptions say where a backup goes.
type RestoreOptions struct {
	// Stores are absent or empty directories, one for each volume, in the backup's order.
	Stores []string
	// Keys are those of the backup's ClusterStore.
	Keys *keys.Set
	// Moves say which tablespaces will be at other paths than they were.
	Moves Moves
	Meter *progress.Meter
}

// Restored says what is where after a restore.
type Restored struct {
	// Volumes have the paths of the new stores, and the mount points that the cluster expects.
	Volumes []Volume
	// Cluster is the volume that holds the data directory, and DataDir the path in it.
	Cluster     int
	DataDir     string
	Tablespaces []postgres.Tablespace
}

// A target is a new store.
type target struct {
	*output
	top *os.File // open from before the first write
}

// A restoration is one run of Restore.
type restoration struct {
	*Backup
	RestoreOptions
	targets map[string]target // by the store's directory in the backup
}

// CanRestore returns the reason, if it can be seen beforehand, why Restore would
// refuse these stores, so that nobody is asked for a secret in vain.
func (b *Backup) CanRestore(stores []string) error {
	if b.manifest != nil && len(stores) != len(b.Volumes) {
		var were []string
		for _, v := range b.Volumes {
			were = append(were, string(v.Store))
		}
		return failure.New(failure.Usage, "the backup holds %s, not %d", progress.Count(int64(len(were)), "volume"), len(stores)).
			WithHint("name a new store for each of these, in this order: %s", strings.Join(were, ", "))
	}
	var seen []string
	for _, dir := range stores {
		nearest, err := nearestExisting(dir)
		if err != nil {
			return err
		}
		if mount.Within(nearest, b.path) {
			return fmt.Errorf("%s lies inside the backup", dir)
		}
		if dir, err = filepath.Abs(dir); err != nil {
			return err
		}
		if slices.ContainsFunc(seen, func(other string) bool { return mount.Within(dir, other) || mount.Within(other, dir) }) {
			return failure.New(failure.Usage, "each volume needs a directory of its own, and %s overlaps another", dir)
		}
		if err := checkEmpty(dir); err != nil {
			return err
		}
		seen = append(seen, dir)
	}
	return nil
}

// Restore copies the backup into new stores, and verifies each byte that it
// copies. If the report has findings, or on an error, it leaves no store.
func (b *Backup) Restore(ctx context.Context, o RestoreOptions) (*Report, *Restored, error) {
	report := b.checkManifest(o.Keys)
	if len(report.Findings) > 0 {
		return report, nil, nil
	}
	if err := b.CanRestore(o.Stores); err != nil {
		return nil, nil, err
	}
	r := &restoration{Backup: b, RestoreOptions: o, targets: map[string]target{}}
	restored, err := r.run(ctx, report)
	for _, t := range r.targets {
		if restored == nil {
			t.discard(store.IDName, store.KeyringName, store.DataName, staging)
		}
		_, _ = t.top.Close(), t.Close() // synced or removed
	}
	if err != nil {
		return nil, nil, fmt.Errorf("nothing was restored: %w", explain(ctx, err, strings.Join(o.Stores, " and ")))
	}
	return report, restored, nil
}

func (r *restoration) run(ctx context.Context, report *Report) (*Restored, error) {
	if err := r.makeTargets(); err != nil {
		return nil, err
	}
	if err := r.each(slices.All(r.entries), makeName); err != nil {
		return nil, err
	}
	beside := map[Name]*strings.Builder{postgres.LabelFile: {}, postgres.MapFile: {}}
	err := r.compare(ctx, report, r.Meter, func(e *entry, read func(sink) error) error {
		if text := beside[e.Path]; text != nil {
			return read(func(piece []byte, _ int64) error { _, err := text.Write(piece); return err })
		}
		return r.restoreFile(e, read)
	})
	if err != nil || len(report.Findings) > 0 {
		return nil, err
	}
	restored := &Restored{Cluster: r.Cluster, DataDir: string(r.DataDir)}
	if restored.Tablespaces, err = r.prepareRecovery(beside[postgres.LabelFile].String(), beside[postgres.MapFile].String()); err != nil {
		return nil, err
	}
	if err := errors.Join(r.each(slices.All(r.entries), r.linkName), r.each(slices.Backward(r.entries), finishName)); err != nil {
		return nil, err
	}
	for i, v := range r.Volumes {
		restored.Volumes = append(restored.Volumes, Volume{v.ID, Name(r.Stores[i]), Name(r.Moves.apply(string(v.MountPoint)))})
	}
	if err := r.publish(); err != nil {
		return nil, err
	}
	return restored, nil
}

func (r *restoration) makeTargets() error {
	for i, dir := range r.Stores {
		var t target
		var err error
		t.output, err = newOutput(dir, func(out *output) (err error) {
			if err := out.Mkdir(staging, 0o700); err != nil {
				return err
			}
			t.top, err = out.Open(".")
			return err
		})
		if err != nil {
			return err
		}
		r.targets[storeDir(i)] = t
	}
	return nil
}

// place returns where a path in the backup goes, if that is inside a store.
func (r *restoration) place(inBackup Name) (t target, name string, ok bool) {
	dir, rest, inside := strings.Cut(string(inBackup), "/")
	t, ok = r.targets[dir]
	return t, path.Join(staging, rest), ok && inside
}

// each calls do for the entries that go inside a store.
func (r *restoration) each(entries iter.Seq2[int, *entry], do func(t target, name string, e *entry) error) error {
	for _, e := range entries {
		if t, name, ok := r.place(e.Path); ok {
			if err := do(t, name, e); err != nil {
				return err
			}
		}
	}
	return nil
}

func makeName(t target, name string, e *entry) error {
	if e.Type == regular {
		return nil
	}
	return t.add(name, e)
}

// linkName goes by the manifest. Links between the backup's own files mean
// nothing: a tool that saves space may have joined any that are alike.
func (r *restoration) linkName(t target, name string, e *entry) error {
	if e.SameAs == "" {
		return nil
	}
	_, first, _ := r.place(e.SameAs)
	return t.Link(first, name)
}

func finishName(t target, name string, e *entry) error {
	if e.Type != directory {
		return nil
	}
	return t.finishDir(name, e)
}

func (r *restoration) restoreFile(e *entry, read func(sink) error) error {
	t, name, ok := r.place(e.Path)
	if !ok || e.SameAs != "" {
		return read(discardContent)
	}
	f, err := t.create(name)
	if err != nil {
		return err
	}
	if err = read(writeTo(f)); err == nil {
		err = t.finishFile(f, e)
	}
	return errors.Join(err, f.Close())
}

// publish turns the targets into stores, once all of them are durable. The
// cluster's goes last, so no server can start on a part of the backup.
func (r *restoration) publish() error {
	var order []target
	for i := range r.Volumes {
		t := r.targets[storeDir((r.Cluster+1+i)%len(r.Volumes))]
		if err := t.syncAll(t.top); err != nil {
			return err
		}
		order = append(order, t)
	}
	for _, t := range order {
		for _, name := range []string{store.DataName, store.KeyringName, store.IDName} {
			// The keyring may be kept elsewhere.
			if err := t.Rename(path.Join(staging, name), name); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		if err := errors.Join(t.RemoveAll(staging), t.top.Sync()); err != nil {
			return err
		}
	}
	return nil
}
