// Package csi serves encrypted, node-local volumes to Kubernetes over the
// Container Storage Interface. It is a front on package volume, whose sized
// volumes it binds to the paths that kubelet names. It never talks to the API
// server, and besides those paths it writes only:
//
//	ROOT/NAME/class.json   the parameters of the volume's StorageClass
//	ROOT/.bin/tdefs        the program that serves mounts outside the driver's container
//
// There is no staging step. The first publish mounts a volume, the mount table
// counts its users, and the last unpublish unmounts it. So every new pod proves
// that it has the secret, and can replace a dead mount.
package csi

import (
	"context"
	"errors"
	"log/slog"
	"os/exec"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/tdefs/tdefs/internal/keysource"
	"github.com/tdefs/tdefs/internal/rootsocket"
	"github.com/tdefs/tdefs/internal/volume"
)

const (
	// Name is the driver's name, which a StorageClass gives as its provisioner.
	Name = "csi.tdefs.github.io"
	// MountDirParent holds the mount directory unless one is chosen.
	MountDirParent = "/run/tdefs-csi"

	// maxRequest is the size limit of a request, in bytes.
	maxRequest = 256 << 10
	// stopTimeout is below the 30 s that Kubernetes gives a pod.
	stopTimeout = 10 * time.Second
)

// Config is what the administrator chooses.
type Config struct {
	Root     string           // the directory of the volumes
	Node     string           // the node's name
	Socket   string           // the path to listen on
	MountDir string           // the directory of the mount points; optional
	Secret   keysource.Source // the default secret; optional
	Host     *Host            // where mounts run; if nil, beside the driver
	Version  string
	Logger   *slog.Logger
}

// driver serves the identity, controller and node services.
type driver struct {
	spec.UnimplementedIdentityServer
	spec.UnimplementedControllerServer
	spec.UnimplementedNodeServer
	Config
	volumes *volume.Root
}

// Serve answers until ctx ends. It leaves the mounted volumes running, and the
// next Serve takes them over.
func Serve(ctx context.Context, config Config) (err error) {
	d := &driver{Config: config}
	d.volumes, err = volume.Open(volume.Config{
		Dir: d.Root, MountDir: d.MountDir, MountDirParent: MountDirParent, Sized: true,
		InUse: published, Launch: (*exec.Cmd).Start, Version: d.Version, Logger: d.Logger,
	})
	if err != nil {
		return err
	}
	defer d.volumes.Close() //nolint:errcheck // only locked
	if d.Host != nil {
		launcher, err := d.Host.prepare(d.volumes)
		if err != nil {
			return err
		}
		d.volumes.Launch = launcher.start
		go launcher.upgrade(ctx, d.volumes)
	}
	listener, err := rootsocket.Listen(d.Socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(d.report), grpc.MaxRecvMsgSize(maxRequest))
	spec.RegisterIdentityServer(server, d)
	spec.RegisterControllerServer(server, d)
	spec.RegisterNodeServer(server, d)
	stop := context.AfterFunc(ctx, func() {
		time.AfterFunc(stopTimeout, server.Stop) // any call may be cut short without harm
		server.GracefulStop()
	})
	defer stop()
	d.Logger.Info("listening", "socket", listener.Addr(), "node", d.Node, "root", d.volumes.Dir, "version", d.Version)
	if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

func (d *driver) GetPluginInfo(context.Context, *spec.GetPluginInfoRequest) (*spec.GetPluginInfoResponse, error) {
	return &spec.GetPluginInfoResponse{Name: Name, VendorVersion: d.Version}, nil
}

func (d *driver) Probe(context.Context, *spec.ProbeRequest) (*spec.ProbeResponse, error) {
	return &spec.ProbeResponse{Ready: wrapperspb.Bool(true)}, nil
}

func (d *driver) GetPluginCapabilities(context.Context, *spec.GetPluginCapabilitiesRequest) (*spec.GetPluginCapabilitiesResponse, error) {
	service := func(kind spec.PluginCapability_Service_Type) *spec.PluginCapability {
		return &spec.PluginCapability{Type: &spec.PluginCapability_Service_{Service: &spec.PluginCapability_Service{Type: kind}}}
	}
	return &spec.GetPluginCapabilitiesResponse{Capabilities: []*spec.PluginCapability{
		service(spec.PluginCapability_Service_CONTROLLER_SERVICE),
		service(spec.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS),
		{Type: &spec.PluginCapability_VolumeExpansion_{
			VolumeExpansion: &spec.PluginCapability_VolumeExpansion{Type: spec.PluginCapability_VolumeExpansion_ONLINE},
		}},
	}}, nil
}

// existing returns the volume with an id, or the error that the protocol wants.
func (d *driver) existing(id string) (*volume.Volume, error) {
	if id == "" {
		return nil, invalid("the request names no volume")
	}
	v, err := d.volumes.Volume(id)
	if err != nil {
		return nil, volume.ErrNotExist
	}
	return v, v.CheckExists()
}

// locked calls change with an existing volume, one call at a time for each.
func (d *driver) locked(ctx context.Context, id string, change func(*volume.Volume) error) error {
	// One that is missing may be on its way, so look again under the lock.
	v, err := d.existing(id)
	if v == nil {
		return err
	}
	unlock, err := v.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := v.CheckExists(); err != nil {
		return err
	}
	return change(v)
}
