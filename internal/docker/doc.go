// Package docker serves encrypted volumes to Docker and Podman over the volume
// plugin protocol. It is a front on package volume, and adds the options, the
// named keys, and the count of an engine's mounts. It writes these files:
//
//	ROOT/NAME/docker-key      the name of the volume's key, unless it uses the default secret
//	ROOT/NAME/docker-preload  present if its mounts offer the direct path
//	MOUNTS/NAME/claims.json   who has asked for the mount
package docker
