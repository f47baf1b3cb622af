package status

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/tdefs/tdefs/internal/mount"
)

// All reports on every tdefs mount that the caller can see, by mount point. It
// counts no files, and one volume's trouble does not hide the others.
func All(ctx context.Context) ([]*Report, error) {
	table, err := mount.ReadTable()
	if err != nil {
		return nil, err
	}
	var here mount.Table
	for _, m := range table {
		// A bind mount shows a volume a second time.
		if m.IsTdefs() && !slices.ContainsFunc(here, m.SameFileSystem) {
			here = append(here, m)
		}
	}
	reports := make([]*Report, len(here))
	// Together, since each mount that hangs takes the whole timeout.
	var asking sync.WaitGroup
	for i, m := range here {
		asking.Go(func() { reports[i] = ofMount(ctx, table, m) })
	}
	asking.Wait()

	seen := here
	for holder, table := range mount.Namespaces() {
		for _, m := range table {
			if m.IsTdefs() && !slices.ContainsFunc(seen, m.SameFileSystem) {
				seen = append(seen, m)
				reports = append(reports, ofOtherNamespace(m, holder))
			}
		}
	}
	slices.SortStableFunc(reports, func(a, b *Report) int { return cmp.Compare(a.MountPoint, b.MountPoint) })
	return reports, nil
}

func ofMount(ctx context.Context, table mount.Table, m mount.Entry) *Report {
	r := newReport(m.Source)
	if top, _ := table.At(m.Point); top.SameFileSystem(m) {
		r.probe(m)
	} else {
		r.State, r.Mounted, r.MountPoint = Hidden, true, m.Point
		r.warn("%s is mounted over it", top.Source)
	}
	if _, err := r.describe(ctx, Options{Quick: true}); err != nil {
		r.warn("%v", err)
	}
	return r
}

// ofOtherNamespace asks nothing, since the paths mean something else here.
func ofOtherNamespace(m mount.Entry, holder mount.Process) *Report {
	r := newReport(m.Source)
	r.State, r.Mounted, r.MountPoint, r.ReadOnly = Hidden, true, m.Point, m.ReadOnly()
	r.warn("it is mounted only in the namespace of %s; run 'tdefs status' there", holder)
	return r
}
