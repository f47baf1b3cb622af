package csirig

import (
	"path/filepath"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/tdefs/tdefs/internal/daemon/control"
	"github.com/tdefs/tdefs/internal/dev/testenv"
	"github.com/tdefs/tdefs/internal/store"
)

// Claim is a volume as one pod asks for it. Any goroutine may use the methods
// that return an error.
type Claim struct {
	Name, Target       string
	Size               int64
	Parameters, Secret map[string]string
	Options            []string
	Mode               spec.VolumeCapability_AccessMode_Mode
	ReadOnly           bool
	d                  *Driver
}

// Claim returns a claim for 16 MiB, which has yet to be created.
func (d *Driver) Claim(name string) Claim {
	return Claim{Name: name, Size: 16 << 20, Mode: spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER, d: d}.ForPod(name)
}

// Published returns a new claim that is mounted at its Target.
func (d *Driver) Published(name string) Claim {
	d.t.Helper()
	c := d.Claim(name)
	testenv.Must(d.t, c.Create())
	testenv.Must(d.t, c.Publish())
	return c
}

// ForPod returns the claim with another Target.
func (c Claim) ForPod(pod string) Claim {
	c.Target = filepath.Join(c.d.Dir, "pods", pod)
	return c
}

// Path returns the path of a file in the volume's directory under the root.
func (c Claim) Path(name string) string { return filepath.Join(c.d.Root, c.Name, name) }

func (c Claim) capability() *spec.VolumeCapability {
	return &spec.VolumeCapability{
		AccessType: &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{MountFlags: c.Options}},
		AccessMode: &spec.VolumeCapability_AccessMode{Mode: c.Mode},
	}
}

// Create calls CreateVolume.
func (c Claim) Create() error {
	_, err := c.d.CreateVolume(c.d.t.Context(), &spec.CreateVolumeRequest{
		Name: c.Name, CapacityRange: &spec.CapacityRange{RequiredBytes: c.Size},
		VolumeCapabilities: []*spec.VolumeCapability{c.capability()}, Parameters: c.Parameters, Secrets: c.Secret,
	})
	return err
}

// Publish calls NodePublishVolume.
func (c Claim) Publish() error {
	_, err := c.d.NodePublishVolume(c.d.t.Context(), &spec.NodePublishVolumeRequest{
		VolumeId: c.Name, TargetPath: c.Target, VolumeCapability: c.capability(), Readonly: c.ReadOnly, Secrets: c.Secret,
	})
	return err
}

// Expand calls NodeExpandVolume with Size.
func (c Claim) Expand() error {
	_, err := c.d.NodeExpandVolume(c.d.t.Context(), &spec.NodeExpandVolumeRequest{
		VolumeId: c.Name, VolumePath: c.Target, CapacityRange: &spec.CapacityRange{RequiredBytes: c.Size},
	})
	return err
}

// Unpublish calls NodeUnpublishVolume.
func (c Claim) Unpublish() error {
	_, err := c.d.NodeUnpublishVolume(c.d.t.Context(), &spec.NodeUnpublishVolumeRequest{VolumeId: c.Name, TargetPath: c.Target})
	return err
}

// Delete calls DeleteVolume.
func (c Claim) Delete() error {
	_, err := c.d.DeleteVolume(c.d.t.Context(), &spec.DeleteVolumeRequest{VolumeId: c.Name})
	return err
}

// Bytes returns the space that NodeGetVolumeStats reports.
func (c Claim) Bytes() (*spec.VolumeUsage, error) {
	stats, err := c.d.NodeGetVolumeStats(c.d.t.Context(), &spec.NodeGetVolumeStatsRequest{VolumeId: c.Name, VolumePath: c.Target})
	if err != nil {
		return nil, err
	}
	return stats.GetUsage()[0], nil
}

// Problems returns the reasons that NodeGetVolumeHealth gives.
func (c Claim) Problems() (reasons []string) {
	c.d.t.Helper()
	health, err := c.d.NodeGetVolumeHealth(c.d.t.Context(), &spec.NodeGetVolumeHealthRequest{VolumeId: c.Name, VolumePublishPath: c.Target})
	testenv.Must(c.d.t, err)
	for _, entry := range health.GetVolumeHealth().GetHealthStatuses() {
		reasons = append(reasons, entry.GetReason())
	}
	return reasons
}

// Daemon returns what the daemon of a mounted volume says about itself.
func (c Claim) Daemon() control.Status {
	c.d.t.Helper()
	store, err := store.Open(c.Path("store"))
	testenv.Must(c.d.t, err)
	defer store.Close() //nolint:errcheck // not locked
	status, err := control.Query(c.d.t.Context(), store)
	testenv.Must(c.d.t, err)
	return status
}
