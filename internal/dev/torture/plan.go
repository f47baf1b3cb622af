package torture

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tdefs/tdefs/internal/dev/loopfs"
)

// Plan returns the scenarios of a full run, the longest first.
func Plan() []Scenario {
	mixed := []Fault{PowerCut, KillDaemon, PowerCut, FullDisk, PowerCut}
	plan := []Scenario{
		{Layer: Tdefs, Engine: Postgres15, Disk: loopfs.Ext4, Faults: mixed, Crashes: 50},
		{Layer: Tdefs, Engine: Postgres15, Disk: loopfs.XFS, Faults: mixed, Crashes: 50},
		{Layer: Tdefs, Engine: Postgres18, Disk: loopfs.Ext4, Faults: mixed, Crashes: 50},
		{Layer: Tdefs, Engine: Postgres18, Disk: loopfs.XFS, Faults: mixed, Crashes: 50},
		{Layer: Tdefs, Engine: Postgres15, Disk: loopfs.Ext4, Faults: []Fault{CutDuringRekey}, Crashes: 25},
		{Layer: Tdefs, Engine: Postgres18, Disk: loopfs.XFS, Faults: []Fault{CutDuringRekey}, Crashes: 25},
		{Layer: Tdefs, Engine: Postgres15, Disk: loopfs.Ext4, Faults: []Fault{CutAfterRestart}, Crashes: 25},
		{Layer: Tdefs, Engine: Postgres18, Disk: loopfs.XFS, Faults: []Fault{CutAfterRestart}, Crashes: 25},
		{Layer: Tdefs, Engine: Postgres15, Disk: loopfs.Btrfs, Faults: mixed, Crashes: 20},
		{Layer: Tdefs, Engine: MariaDB, Disk: loopfs.Ext4, Faults: mixed, Crashes: 20},
		{Layer: Tdefs, Engine: SQLite, Disk: loopfs.Ext4, Faults: mixed, Crashes: 20},
		{Layer: Tdefs, Engine: Redis, Disk: loopfs.Ext4, Faults: mixed, Crashes: 20},
	}
	for _, compared := range []Scenario{{Faults: []Fault{PowerCut}, Crashes: 10}, {Faults: []Fault{TornWAL}, Crashes: 3}} {
		for _, layer := range []Layer{Gocryptfs, Tdefs, Plain} {
			compared.Layer, compared.Engine, compared.Disk = layer, Postgres15, loopfs.Ext4
			plan = append(plan, compared)
		}
	}
	return append(plan, Scenario{Layer: Tdefs, Engine: Postgres15, Disk: loopfs.Ext4, Faults: []Fault{PowerCut}, Crashes: 10, Control: true})
}

// DirectPlan returns the scenarios of a full run on the direct path.
func DirectPlan() []Scenario {
	mixed := []Fault{PowerCut, KillDaemon, CutDuringRekey, FullDisk, CutAfterRestart}
	plan := []Scenario{
		{Engine: Postgres15, Disk: loopfs.Ext4, Faults: mixed, Crashes: 35},
		{Engine: Postgres15, Disk: loopfs.XFS, Faults: mixed, Crashes: 35},
		{Engine: Postgres18, Disk: loopfs.Ext4, Faults: mixed, Crashes: 35},
		{Engine: Postgres18, Disk: loopfs.XFS, Faults: mixed, Crashes: 35},
		{Engine: Postgres15, Disk: loopfs.Ext4, Faults: []Fault{CutAfterRestart}, Crashes: 25},
		{Engine: MariaDB, Disk: loopfs.Ext4, Faults: mixed, Crashes: 20},
		{Engine: SQLite, Disk: loopfs.Ext4, Faults: mixed, Crashes: 20},
		{Engine: Redis, Disk: loopfs.Ext4, Faults: mixed, Crashes: 20},
	}
	for i := range plan {
		plan[i].Layer, plan[i].Direct = Tdefs, true
	}
	return plan
}

// String names the scenario.
func (s Scenario) String() string {
	return fmt.Sprintf("%s %s %s %s", s.layer(), s.database(), s.Disk, s.faults())
}

func (s Scenario) layer() string {
	if s.Direct {
		return string(s.Layer) + "-direct"
	}
	return string(s.Layer)
}

func (s Scenario) database() string {
	if s.Control {
		return string(s.Engine) + " fsync=off"
	}
	return string(s.Engine)
}

// faults lists each kind of fault once, in the order of its first use.
func (s Scenario) faults() string {
	var names []string
	for _, fault := range s.Faults {
		if !slices.Contains(names, string(fault)) {
			names = append(names, string(fault))
		}
	}
	return strings.Join(names, ", ")
}
