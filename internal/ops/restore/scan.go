package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// checkFiles refuses a backup that would cost a file its key. An empty file with
// a header counts: it would refuse the next write.
func checkFiles(ctx context.Context, s *store.Store, backup *keys.Unlocked, changes Changes) error {
	var ours, foreign bool
	err := store.HeaderScan{}.Run(ctx, s.Data(), func(e *store.Scanned) error {
		header := e.Report.Header
		if errors.Is(e.Report.Err, cryptfile.ErrNewerFormat) {
			e.Err = e.Report.Err
		}
		switch {
		case e.Err != nil:
			return fmt.Errorf("the generation of %s cannot be read: %w", e.Path, e.Err)
		case !e.Report.HasHeader: // no keyring would open it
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
