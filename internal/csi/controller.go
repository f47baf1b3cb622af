package csi

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/tdefs/tdefs/internal/volume"
	"github.com/tdefs/tdefs/internal/volume/image"
	"github.com/tdefs/tdefs/keys"
)

const (
	// topologyKey is the node label that ties a volume to its node.
	topologyKey = Name + "/node"
	// maxLabel is the size limit of a label's value, which a node's name may pass.
	maxLabel = 63
	// maxName is the protocol's size limit of a volume's name, in bytes.
	maxName = 128
)

// plainName returns name if it can be a directory's and a label's, and else a digest of it.
func plainName(name string, limit int) string {
	if len(name) <= limit && volume.NamePattern.MatchString(name) {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("sha256-%x", sum[:20])
}

func (d *driver) topology() *spec.Topology {
	return &spec.Topology{Segments: map[string]string{topologyKey: plainName(d.Node, maxLabel)}}
}

func (d *driver) isHere(t *spec.Topology) bool {
	node, named := t.GetSegments()[topologyKey]
	return !named || node == plainName(d.Node, maxLabel)
}

// ControllerGetCapabilities leaves out expansion, which is the node's work. One
// resizer then serves the whole cluster.
func (d *driver) ControllerGetCapabilities(context.Context, *spec.ControllerGetCapabilitiesRequest) (*spec.ControllerGetCapabilitiesResponse, error) {
	var response spec.ControllerGetCapabilitiesResponse
	for _, kind := range []spec.ControllerServiceCapability_RPC_Type{
		spec.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		spec.ControllerServiceCapability_RPC_GET_CAPACITY,
		spec.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		response.Capabilities = append(response.Capabilities, &spec.ControllerServiceCapability{
			Type: &spec.ControllerServiceCapability_Rpc{Rpc: &spec.ControllerServiceCapability_RPC{Type: kind}},
		})
	}
	return &response, nil
}

func (d *driver) CreateVolume(ctx context.Context, r *spec.CreateVolumeRequest) (*spec.CreateVolumeResponse, error) {
	if err := d.checkCreate(r); err != nil {
		return nil, err
	}
	c, err := parseClass(r.GetParameters())
	if err != nil {
		return nil, err
	}
	c.FromSecret = c.FromSecret || len(r.GetSecrets()) > 0
	v, err := d.volumes.Volume(plainName(r.GetName(), maxName))
	if err != nil {
		return nil, err
	}
	unlock, err := v.Lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	size, err := d.create(ctx, v, c, r)
	if err != nil {
		return nil, fmt.Errorf("cannot create volume %s: %w", v.Name, err)
	}
	return &spec.CreateVolumeResponse{
		Volume: &spec.Volume{VolumeId: v.Name, CapacityBytes: size, AccessibleTopology: []*spec.Topology{d.topology()}},
	}, nil
}

func (d *driver) checkCreate(r *spec.CreateVolumeRequest) error {
	nodes := r.GetAccessibilityRequirements().GetRequisite()
	switch {
	case r.GetName() == "" || len(r.GetName()) > maxName:
		return invalid("a volume's name must have 1 to %d bytes", maxName)
	case len(r.GetVolumeCapabilities()) == 0:
		return invalid("the request has no volume capabilities")
	case r.GetVolumeContentSource() != nil:
		return invalid("tdefs makes no clones and restores no snapshots: leave dataSource out")
	case len(r.GetMutableParameters()) > 0:
		return invalid("tdefs has no mutable parameters: leave volumeAttributesClassName out")
	case len(nodes) > 0 && !slices.ContainsFunc(nodes, d.isHere):
		return refuse(codes.ResourceExhausted, "the volume is wanted on another node than %s", d.Node)
	}
	return checkCapabilities(r.GetVolumeCapabilities())
}

// create makes the volume, or finishes it, and returns its size.
//
// A volume whose Secret is for kubelet alone stays blank until its first
// publish. That way the provisioner needs no right to read Secrets.
func (d *driver) create(ctx context.Context, v *volume.Volume, c class, r *spec.CreateVolumeRequest) (int64, error) {
	size, err := sizeIn(r.GetCapacityRange())
	if err != nil {
		return 0, err
	}
	err = v.CheckExists()
	isNew := errors.Is(err, volume.ErrNotExist)
	if err == nil {
		size, err = checkMatches(v, c, r.GetCapacityRange())
	}
	if err != nil && !isNew {
		return 0, err
	}
	// The keyring comes first, so that a missing secret leaves nothing behind.
	var keyring *keys.Unlocked
	if (isNew || v.Blank()) && (!c.FromSecret || len(r.GetSecrets()) > 0) {
		if keyring, err = v.NewKeyring(ctx, d.key(c, r.GetSecrets()), c.Cipher); err != nil {
			return 0, err
		}
		defer volume.Wipe(keyring)
	}
	if isNew {
		notes, err := c.notes()
		if err == nil {
			err = v.Reserve(size, notes)
		}
		if err != nil {
			return 0, err
		}
	}
	if keyring == nil {
		return size, nil
	}
	if err := v.Format(ctx, keyring); err != nil {
		// Kubernetes deletes no volume that it was never given.
		return 0, errors.Join(err, v.Remove(ctx))
	}
	return size, nil
}

// checkMatches returns the size of an existing volume, if it is what the request asks for.
func checkMatches(v *volume.Volume, wanted class, sizes *spec.CapacityRange) (int64, error) {
	size, sizeErr := v.Size()
	present, classErr := loadClass(v)
	switch err := errors.Join(sizeErr, classErr); {
	case err != nil:
		return 0, err
	case size < sizes.GetRequiredBytes() || sizes.GetLimitBytes() > 0 && size > sizes.GetLimitBytes():
		return 0, refuse(codes.AlreadyExists, "it already exists, with %d bytes", size)
	case present != wanted:
		return 0, refuse(codes.AlreadyExists, "it already exists, with other parameters")
	}
	return size, nil
}

func (d *driver) DeleteVolume(ctx context.Context, r *spec.DeleteVolumeRequest) (*spec.DeleteVolumeResponse, error) {
	err := d.locked(ctx, r.GetVolumeId(), func(v *volume.Volume) error { return v.Remove(ctx) })
	if errors.Is(err, volume.ErrNotExist) {
		err = nil
	}
	return &spec.DeleteVolumeResponse{}, err
}

func (d *driver) ValidateVolumeCapabilities(_ context.Context, r *spec.ValidateVolumeCapabilitiesRequest) (*spec.ValidateVolumeCapabilitiesResponse, error) {
	if len(r.GetVolumeCapabilities()) == 0 {
		return nil, invalid("the request has no volume capabilities")
	}
	if _, err := d.existing(r.GetVolumeId()); err != nil {
		return nil, err
	}
	if err := checkCapabilities(r.GetVolumeCapabilities()); err != nil {
		return &spec.ValidateVolumeCapabilitiesResponse{Message: err.Error()}, nil
	}
	return &spec.ValidateVolumeCapabilitiesResponse{
		Confirmed: &spec.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: r.GetVolumeCapabilities()},
	}, nil
}

func (d *driver) GetCapacity(_ context.Context, r *spec.GetCapacityRequest) (*spec.GetCapacityResponse, error) {
	if !d.isHere(r.GetAccessibleTopology()) {
		return &spec.GetCapacityResponse{}, nil
	}
	room, err := image.Room(d.volumes.Dir)
	return &spec.GetCapacityResponse{AvailableCapacity: room, MaximumVolumeSize: wrapperspb.Int64(room)}, err
}
