package check

import "github.com/tdefs/tdefs/keys"

// A Kind is a sort of finding. Scripts depend on the values.
type Kind string

// The kinds of finding.
const (
	BadHeaderCopy     Kind = "bad-header-copy" // the other copy is good, so the file still reads
	DamagedHeader     Kind = "damaged-header"
	NotEncrypted      Kind = "not-encrypted"
	OtherVolume       Kind = "other-volume"
	MissingGeneration Kind = "missing-generation"
	NewerFormat       Kind = "newer-format"
	Unreadable        Kind = "unreadable"
	BadPages          Kind = "bad-pages"
	DamagedCluster    Kind = "damaged-cluster"
	DamagedKeyring    Kind = "damaged-keyring"
	LostKeyring       Kind = "lost-keyring" // while the volume was mounted
	UnfinishedImport  Kind = "unfinished-import"
)

// A Finding is one thing that is wrong.
type Finding struct {
	// Path is as the mount shows it, from its root. It is empty for a finding about the whole store.
	Path     string `json:"path"`
	Kind     Kind   `json:"kind"`
	Detail   string `json:"detail"`
	Repaired bool   `json:"repaired"`
}

// A Cluster is a PostgreSQL data directory in the volume.
type Cluster struct {
	Path string `json:"path"`
	// Checked is set if every page was read. Otherwise Reason says why not.
	Checked  bool   `json:"checked"`
	Reason   string `json:"reason,omitempty"`
	Pages    int64  `json:"pages"`
	BadPages int64  `json:"bad_pages"`
}

// A Report is the outcome of a check.
type Report struct {
	Store string `json:"store"`
	// Keyed is set if the headers were authenticated, and not only checksummed.
	Keyed bool  `json:"keyed"`
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
	// Generations counts the volume's files under each generation, whether or not the keyring has it.
	Generations map[keys.ID]int64 `json:"generations"`
	Findings    []Finding         `json:"findings"`
	Clusters    []Cluster         `json:"clusters"`
	// Notes say what could not be checked.
	Notes []string `json:"notes"`
}

// Problems counts the findings that were not repaired.
func (r *Report) Problems() int {
	n := 0
	for _, f := range r.Findings {
		if !f.Repaired {
			n++
		}
	}
	return n
}

// Skipped counts the clusters whose pages were not all read.
func (r *Report) Skipped() int {
	n := 0
	for _, cluster := range r.Clusters {
		if !cluster.Checked {
			n++
		}
	}
	return n
}

// Advice says what to do about a kind of finding.
func (k Kind) Advice() string {
	switch k {
	case BadHeaderCopy:
		return "the other copy is good, and 'tdefs check --repair' restores this one from it"
	case NotEncrypted:
		return "if the file was put into data/ by hand, move it out and copy it in through the mount; otherwise restore it from a backup"
	case OtherVolume:
		return "put the file back into its own store, and copy it from mount to mount"
	case MissingGeneration:
		return "use a keyring that has the generation, with --keyring or 'tdefs key restore'"
	case NewerFormat:
		return "upgrade tdefs"
	case Unreadable:
		return "look in the kernel's log for a failing disk"
	case DamagedKeyring, LostKeyring:
		return "restore it with 'tdefs key restore'"
	case UnfinishedImport:
		return "run the same 'tdefs import' command again"
	}
	return "restore from a backup"
}
