package disk

import (
	"slices"
	"strings"
)

// networkTypes are spelled as in the mount table, without "fuse.".
var networkTypes = strings.Fields(`nfs nfs4 cifs smb3 9p virtiofs afs ceph ceph-fuse glusterfs lustre beegfs gpfs
	sshfs davfs rclone s3fs gcsfuse mountpoint-s3 blobfuse blobfuse2 juicefs mfs seaweedfs vboxsf vmhgfs-fuse`)

// Network reports whether a type from the mount table, such as nfs4 or
// fuse.sshfs, is that of a file system which another machine serves.
func Network(fsType string) bool {
	return slices.Contains(networkTypes, strings.TrimPrefix(fsType, "fuse."))
}
