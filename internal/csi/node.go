package csi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/tdefs/tdefs/internal/disk"
	"github.com/tdefs/tdefs/internal/escape"
	"github.com/tdefs/tdefs/internal/mount"
	"github.com/tdefs/tdefs/internal/volume"
	"github.com/tdefs/tdefs/keys"
)

func (d *driver) NodeGetInfo(context.Context, *spec.NodeGetInfoRequest) (*spec.NodeGetInfoResponse, error) {
	return &spec.NodeGetInfoResponse{NodeId: d.Node, AccessibleTopology: d.topology()}, nil
}

func (d *driver) NodeGetCapabilities(context.Context, *spec.NodeGetCapabilitiesRequest) (*spec.NodeGetCapabilitiesResponse, error) {
	var response spec.NodeGetCapabilitiesResponse
	for _, kind := range []spec.NodeServiceCapability_RPC_Type{
		spec.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		spec.NodeServiceCapability_RPC_GET_VOLUME_HEALTH,
		spec.NodeServiceCapability_RPC_EXPAND_VOLUME,
		spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		response.Capabilities = append(response.Capabilities, &spec.NodeServiceCapability{
			Type: &spec.NodeServiceCapability_Rpc{Rpc: &spec.NodeServiceCapability_RPC{Type: kind}},
		})
	}
	return &response, nil
}

// publishedAt returns the volume with an id, which must be mounted at path.
func (d *driver) publishedAt(id, path string) (*volume.Volume, error) {
	target, pathErr := resolveTarget(path)
	if pathErr != nil && !errors.Is(pathErr, fs.ErrNotExist) {
		return nil, pathErr
	}
	v, err := d.existing(id)
	if err != nil {
		return nil, err
	}
	table, err := mount.ReadTable()
	if err != nil {
		return nil, err
	}
	if m, ok := table.At(target); !ok || !m.IsTdefs() || m.Source != v.Store {
		return v, refuse(codes.NotFound, "volume %s is not mounted at %s", v.Name, path)
	}
	return v, nil
}

func (d *driver) NodeExpandVolume(ctx context.Context, r *spec.NodeExpandVolumeRequest) (*spec.NodeExpandVolumeResponse, error) {
	if _, err := d.publishedAt(r.GetVolumeId(), r.GetVolumePath()); err != nil {
		return nil, err
	}
	size, err := sizeIn(r.GetCapacityRange())
	if err != nil {
		return nil, err
	}
	if r.GetCapacityRange().GetRequiredBytes() == 0 {
		size = 0 // whatever it has is enough
	}
	err = d.locked(ctx, r.GetVolumeId(), func(v *volume.Volume) (err error) {
		if size, err = v.Grow(size); err != nil {
			return fmt.Errorf("cannot expand volume %s: %w", v.Name, err)
		}
		return nil
	})
	return &spec.NodeExpandVolumeResponse{CapacityBytes: size}, err
}

func (d *driver) NodeGetVolumeStats(_ context.Context, r *spec.NodeGetVolumeStatsRequest) (*spec.NodeGetVolumeStatsResponse, error) {
	v, err := d.publishedAt(r.GetVolumeId(), r.GetVolumePath())
	if err != nil {
		return nil, err
	}
	if state := mount.Probe(r.GetVolumePath()); state != mount.Alive {
		return nil, fmt.Errorf("the mount of volume %s is %s", v.Name, state)
	}
	s, err := spaceOf(v)
	return &spec.NodeGetVolumeStatsResponse{Usage: []*spec.VolumeUsage{
		{Unit: spec.VolumeUsage_BYTES, Total: s.Bytes, Available: s.FreeBytes, Used: s.Bytes - s.FreeBytes},
		{Unit: spec.VolumeUsage_INODES, Total: s.Inodes, Available: s.FreeInodes, Used: s.Inodes - s.FreeInodes},
	}}, err
}

// spaceOf gives the claim's size as the total, which the file system's own exceeds.
func spaceOf(v *volume.Volume) (disk.Space, error) {
	size, err := v.Size()
	if err != nil {
		return disk.Space{}, err
	}
	dir, err := os.Open(v.Store)
	if err != nil {
		return disk.Space{}, err
	}
	defer dir.Close() //nolint:errcheck // only read
	space, err := disk.SpaceOf(dir)
	space.Bytes, space.FreeBytes = size, min(space.FreeBytes, size)
	return space, err
}

func (d *driver) NodeGetVolumeHealth(_ context.Context, r *spec.NodeGetVolumeHealthRequest) (*spec.NodeGetVolumeHealthResponse, error) {
	v, err := d.existing(r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	health := &spec.VolumeHealth{VolumeId: v.Name}
	add := func(status spec.VolumeHealthErrorType, reason string, problem error) {
		if problem != nil {
			health.HealthStatuses = append(health.HealthStatuses,
				&spec.VolumeHealth_VolumeHealthEntry{Status: status, Reason: reason, Message: escape.Text(problem.Error())})
		}
	}
	if !v.Blank() {
		_, err := keys.Load(v.KeyringPath())
		add(spec.VolumeHealthErrorType_DEGRADED, "KeyringUnreadable", err)
	}
	add(spec.VolumeHealthErrorType_DEGRADED, "SpaceNotReserved", v.Image().CheckAllocated())
	if path := r.GetVolumePublishPath(); path != "" {
		if _, err := d.publishedAt(v.Name, path); err != nil {
			add(spec.VolumeHealthErrorType_INACCESSIBLE, "NotMounted", err)
		} else if state := mount.Probe(path); state != mount.Alive {
			add(spec.VolumeHealthErrorType_INACCESSIBLE, "MountFailed", fmt.Errorf("the mount is %s; delete the pod to get a new one", state))
		} else if space, err := spaceOf(v); err != nil {
			add(spec.VolumeHealthErrorType_INACCESSIBLE, "StoreUnreadable", err)
		} else {
			add(spec.VolumeHealthErrorType_DEGRADED, "NearlyFull", space.Shortage())
		}
	}
	return &spec.NodeGetVolumeHealthResponse{VolumeHealth: health}, nil
}
