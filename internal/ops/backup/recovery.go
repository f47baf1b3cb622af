package backup

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/postgres"
	"github.com/tdefs/tdefs/internal/store"
	"github.com/tdefs/tdefs/keys"
)

// Moves maps directories to where they will be after a restore. All are clean, absolute paths.
type Moves map[string]string

// apply moves a path along with the innermost directory that holds it.
func (moves Moves) apply(name string) string {
	for dir := name; ; dir = path.Dir(dir) {
		if to, ok := moves[dir]; ok {
			return path.Join(to, strings.TrimPrefix(name, dir))
		} else if dir == path.Dir(dir) {
			return name
		}
	}
}

// prepareRecovery adds the files that make the server recover from the archive,
// and returns the tablespaces as they then are.
func (r *restoration) prepareRecovery(label, tablespaceMap string) ([]postgres.Tablespace, error) {
	spaces, err := postgres.ParseMap(tablespaceMap)
	if err != nil {
		return nil, err
	}
	if err := r.checkMoves(spaces); err != nil {
		return nil, err
	}
	inBackup := Name(path.Join(storeDir(r.Cluster), store.DataName, string(r.DataDir)))
	i := slices.IndexFunc(r.entries, func(e *entry) bool { return e.Path == inBackup })
	if i < 0 {
		return nil, errors.New("the manifest does not list the data directory")
	}
	owner := r.entries[i]
	t, dataDir, _ := r.place(inBackup)

	for i, space := range spaces {
		if spaces[i].Location = r.Moves.apply(space.Location); spaces[i] == space {
			continue
		}
		// The server makes these links anew from the map, but follows them before that.
		link := path.Join(dataDir, postgres.TablespaceDir, space.OID)
		if err := t.Remove(link); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if err := t.add(link, &entry{Type: symlink, Target: Name(spaces[i].Location), UID: owner.UID, GID: owner.GID}); err != nil {
			return nil, err
		}
	}
	under, err := r.recoveryKeys()
	if err != nil {
		return nil, err
	}
	like := entry{UID: owner.UID, GID: owner.GID, Mode: 0o600 | owner.Mode&syscall.S_IRGRP, Modified: time.Now().UnixNano()}
	return spaces, errors.Join(
		encrypt(t, under, path.Join(dataDir, postgres.LabelFile), label, &like),
		encrypt(t, under, path.Join(dataDir, postgres.MapFile), postgres.FormatMap(spaces), &like),
		encrypt(t, under, path.Join(dataDir, postgres.RecoverySignal), "", &like))
}

// checkMoves refuses a move that moves nothing. It is mistyped, and the
// restored server would use the live server's tablespace.
func (r *restoration) checkMoves(spaces []postgres.Tablespace) error {
	var places []string
	for _, space := range spaces {
		places = append(places, space.Location)
	}
	for _, v := range r.Volumes {
		places = append(places, string(v.MountPoint))
	}
	for from := range r.Moves {
		if !slices.ContainsFunc(places, func(place string) bool { return mount.Within(place, from) }) {
			return failure.New(failure.Usage, "the backup has no tablespace or mount point in %s", from).
				WithHint("it has these: %s", strings.Join(places, " "))
		}
	}
	return nil
}

// keysAsOf is a set of keys whose current generation is an earlier one.
type keysAsOf struct {
	*keys.Set
	generation keys.ID
}

func (k keysAsOf) Current() keys.ID { return k.generation }

// recoveryKeys returns the keys for new files in the restored store. Those that
// were given may come from a later keyring than the one that the store gets.
func (r *restoration) recoveryKeys() (cryptfile.Keys, error) {
	own, err := keys.Peek(path.Join(r.ClusterStore(), store.KeyringName))
	if err != nil {
		return r.Keys, nil // it is kept elsewhere, or only the one that was given can be used
	}
	if !slices.Contains(r.Keys.Generations(), own.Current()) {
		return nil, failure.New(failure.Failed, "the keyring that was given lacks generation %s, which the backup uses", own.Current()).
			WithHint("leave out --keyring, and give a secret that opened the volume when the backup was made")
	}
	return keysAsOf{r.Keys, own.Current()}, nil
}

// encrypt writes a file into a store that is not mounted.
func encrypt(t target, under cryptfile.Keys, name, text string, like *entry) error {
	if err := t.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	stored, err := t.create(name)
	if err != nil {
		return err
	}
	f, err := cryptfile.OpenStaged(cryptfile.OS(stored), under)
	if err != nil {
		return errors.Join(err, stored.Close())
	}
	_, err = f.WriteAt([]byte(text), 0)
	return errors.Join(err, t.setAttributes(stored, like), f.Close())
}
