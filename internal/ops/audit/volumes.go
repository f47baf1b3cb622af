package audit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tdefs/tdefs/blockcipher"
	"github.com/tdefs/tdefs/internal/keylog"
	"github.com/tdefs/tdefs/internal/ops/status"
	"github.com/tdefs/tdefs/keys"
)

// Volume says what one tdefs volume encrypts for the cluster, and how. What
// could not be learned is left out, and Warnings says why.
type Volume struct {
	Store      string   `json:"store"`
	MountPoint string   `json:"mount_point,omitempty"`
	ID         keys.ID  `json:"volume,omitzero"`
	Holds      []string `json:"holds"` // such as "the WAL"

	Cipher         blockcipher.Algorithm `json:"cipher,omitzero"`
	KeystreamReuse bool                  `json:"keystream_reuse"`
	Keyring        string                `json:"keyring,omitempty"`
	Slots          []keys.Slot           `json:"slots"`
	Generations    []status.Generation   `json:"generations"`
	KeyCreated     time.Time             `json:"key_created,omitzero"`
	// LastRotation is zero unless the keyring or the key log shows that there was an earlier key.
	LastRotation time.Time `json:"last_rotation,omitzero"`
	RotatedBy    string    `json:"rotated_by,omitempty"`
	KeyLog       KeyLog    `json:"key_log"`
	Warnings     []string  `json:"warnings"`
}

// KeyLog sums up the records that the store has kept.
type KeyLog struct {
	Records       int       `json:"records"`
	Since         time.Time `json:"since,omitzero"`
	FailedUnlocks int       `json:"failed_unlocks"`
}

// limits is what no tdefs volume hides or prevents.
var limits = []string{
	"names, sizes, times, owners, modes, link targets and holes are stored in the clear",
	"two copies of a store show which 16-byte pieces changed",
	"content is not authenticated: the database's checksums catch damage, but not old data put back",
	"root and the cluster's owner can read the mounted files",
	"dumps, pg_basebackup, replicas and client connections are outside tdefs, and were not examined",
}

// describeVolume reads the keyring and every file's header. It needs no secret,
// so nothing that it reads is authenticated. It also checks the direct path.
func (a *auditor) describeVolume(ctx context.Context, store string) Volume {
	v := Volume{Store: store, Holds: a.holds[store], Slots: []keys.Slot{}, Generations: []status.Generation{}, Warnings: []string{}}
	r, err := status.Of(ctx, store, status.Options{})
	if err != nil {
		v.Warnings = append(v.Warnings, err.Error())
	}
	if r == nil {
		return v
	}
	if a.busy[store] {
		a.checkDirectPath(r.Daemon)
	}
	v.MountPoint, v.ID, v.Cipher, v.KeystreamReuse = r.MountPoint, r.Volume, r.Cipher, r.KeystreamReuse
	v.Keyring, v.Generations, v.Warnings = r.Keyring, r.Generations, append(v.Warnings, r.Warnings...)
	if keyring, err := keys.Load(r.Keyring); err == nil { // status has warned otherwise
		v.Slots = keyring.Slots()
		v.KeyCreated, v.LastRotation = keyDates(keyring)
	}
	v.readKeyLog()
	return v
}

func (v *Volume) readKeyLog() {
	records, damaged, err := keylog.Read(v.Store)
	if err != nil {
		v.Warnings = append(v.Warnings, err.Error())
	} else if damaged > 0 {
		v.Warnings = append(v.Warnings, fmt.Sprintf("damaged lines in the key log: %d", damaged))
	}
	if v.KeyLog.Records = len(records); len(records) > 0 {
		v.KeyLog.Since = records[0].Time
	}
	for _, r := range records {
		madeCurrent := func(g status.Generation) bool { return g.State == status.Current && g.ID.String() == r.Generation }
		switch {
		case r.Event == keylog.Unlock && !r.OK:
			v.KeyLog.FailedUnlocks++
		case r.Event == keylog.Rotate && r.OK && slices.ContainsFunc(v.Generations, madeCurrent):
			v.LastRotation, v.RotatedBy = v.KeyCreated, cmp.Or(r.LoginUser, r.User)
		}
	}
}

func keyDates(keyring *keys.Keyring) (created, rotated time.Time) {
	generations := keyring.Generations()
	created = generations[slices.IndexFunc(generations, func(g keys.Generation) bool { return g.Current })].Created
	// A volume's first slot and first key are made together, so once the earlier
	// keys are pruned, an older slot still shows that there were some.
	olderSlot := slices.ContainsFunc(keyring.Slots(), func(s keys.Slot) bool { return created.Sub(s.Created) > 10*time.Minute })
	if len(generations) > 1 || olderSlot {
		rotated = created
	}
	return created, rotated
}
