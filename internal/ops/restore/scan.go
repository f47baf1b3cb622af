package restore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// checkFiles refuses a backup that would cost a file its key. An empty file with
// a header counts: it would refuse the next write.
func checkFiles(ctx context.Context, s *store.Store, backup *keys.Unlocked, changes Changes) error {
	var ours, foreign bool
	err := s.Walk(func(e *store.Entry, err error) error {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		var header *cryptfile.Header
		if err == nil && e.IsRegular() {
			header, err = readHeader(e)
		}
		switch {
		case err != nil:
			return fmt.Errorf("the generation of %s cannot be read: %w", e.Path, err)
		case header == nil:
			return nil
		case header.Volume != backup.Volume():
			foreign = true
			return nil
		}
		ours = true
		// A generation that the present keyring lacks too is not this backup's loss.
		if _, kept := backup.Set().Key(header.Generation); kept || !changes.Unknown && !slices.Contains(changes.Dropped, header.Generation) {
			return nil
		}
		return failure.New(failure.Failed, "it lacks generation %s, which is in use by %s", header.Generation, e.Path).
			WithHint("use a newer backup; if there is none, 'tdefs mount --read-only --keyring BACKUP' reads the files that this one opens")
	})
	// The store's volume-id says the same sooner, but may have been lost too.
	if _, idErr := s.ID(); err == nil && idErr != nil && changes.Unknown && foreign && !ours {
		return fmt.Errorf("it belongs to volume %s, and the store's files do not", backup.Volume())
	}
	return err
}

// readHeader returns nil for a file that no keyring would open.
func readHeader(e *store.Entry) (*cryptfile.Header, error) {
	f, err := e.Open(unix.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // only read
	report, err := cryptfile.Inspect(cryptfile.OS(f), nil)
	if err == nil && errors.Is(report.Err, cryptfile.ErrNewerFormat) {
		err = report.Err
	}
	if err != nil || !report.HasHeader {
		return nil, err
	}
	return &report.Header, nil
}
