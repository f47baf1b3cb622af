// Package audit reports on a PostgreSQL cluster for an auditor: what its tdefs
// volumes encrypt and how, where its plaintext escapes them, and which settings
// are unsafe on them. It reads the cluster, its stores and /proc, and asks
// PostgreSQL's programs for settings. It needs no secret, and works whether the
// cluster runs or not. Its only write is a key log record, if a stray key works.
package audit

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/postgres"
)

// Level says how bad a finding is.
type Level string

// The levels of a finding.
const (
	OK      Level = "ok"
	Warning Level = "warning" // cannot be known from here, or costs only speed
	Leak    Level = "leak"    // plaintext or a key certainly reaches a disk
	Unsafe  Level = "unsafe"  // a setting can lose data or hide damage
)

// Finding is the result of one check on one place or setting.
type Finding struct {
	Level   Level  `json:"level"`
	Check   string `json:"check"`
	Path    string `json:"path,omitempty"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"` // set unless Level is OK
}

// Report is the result of an audit.
type Report struct {
	DataDir    string    `json:"data_directory"`
	Version    string    `json:"version"`
	Running    bool      `json:"running"`
	ConfigFile string    `json:"config_file,omitempty"`
	Findings   []Finding `json:"findings"`

	Host         string    `json:"host"`
	Time         time.Time `json:"time"`
	TdefsVersion string    `json:"tdefs_version"`
	Volumes      []Volume  `json:"volumes"`
	// Limits is what tdefs does not protect, however it is set up.
	Limits []string `json:"limits"`
}

// Count returns the number of findings of a level.
func (r Report) Count(level Level) int {
	n := 0
	for _, finding := range r.Findings {
		if finding.Level == level {
			n++
		}
	}
	return n
}

// Options name the cluster to audit.
type Options struct {
	DataDir      string
	ConfigFile   string // postgresql.conf; found if empty
	BinDir       string // where postgres and pg_controldata are; found if empty
	TdefsVersion string // for the report
}

// auditor collects the findings on one cluster.
type auditor struct {
	*postgres.Cluster
	// system is the root directory, for what /proc and /sys say of swap and disks.
	system   fs.FS
	mounts   mount.Table
	stores   []string            // of the tdefs mounts that the cluster was seen to use
	holds    map[string][]string // what each of those stores holds
	busy     map[string]bool     // the stores that hold tables or the WAL
	findings []Finding
}

// Run audits a cluster. What it finds is in the report; an error means that
// the options name no cluster that can be audited.
func Run(ctx context.Context, o Options) (Report, error) {
	return run(ctx, o, os.DirFS("/"))
}

func run(ctx context.Context, o Options, system fs.FS) (Report, error) {
	c, err := openCluster(o.DataDir)
	if err != nil {
		return Report{}, err
	}
	a := &auditor{Cluster: c, system: system, holds: map[string][]string{}, busy: map[string]bool{}}
	if a.mounts, err = mount.ReadTable(); err != nil {
		return Report{}, err
	}
	a.checkTree()

	if err := c.Configure(ctx, o.BinDir, o.ConfigFile); err == nil {
		a.checkLog(ctx)
		a.checkArchive(ctx)
		a.checkSettings(ctx)
	} else if o.ConfigFile != "" || o.BinDir != "" {
		return Report{}, err
	} else {
		a.add(Finding{Warning, "settings", "",
			fmt.Sprintf("the log, the archive and the settings were not checked: %v", err),
			"name the configuration with --config-file, and PostgreSQL's programs with --bindir"})
	}
	a.checkOldArchives()
	a.checkChecksums(ctx)
	a.checkSwap()
	a.checkCoreDumps()

	report := Report{
		DataDir: c.Dir, Version: c.Version, Running: c.PID != 0, ConfigFile: c.ConfigFile,
		Time: time.Now().UTC().Truncate(time.Second), TdefsVersion: o.TdefsVersion, Volumes: []Volume{}, Limits: limits,
	}
	for _, store := range a.stores {
		a.checkKeys(ctx, store)
		report.Volumes = append(report.Volumes, a.describeVolume(ctx, store))
	}
	report.Findings = a.findings
	report.Host, err = os.Hostname()
	return report, cmp.Or(ctx.Err(), err)
}

func (a *auditor) add(f Finding) {
	if f.Level == OK {
		f.Fix = ""
	}
	if !slices.Contains(a.findings, f) {
		a.findings = append(a.findings, f)
	}
}
