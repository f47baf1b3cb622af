// Package docker serves encrypted volumes to Docker and Podman over the
// volume plugin protocol.
//
// It keeps two directories. The root holds ciphertext only, and lasts:
//
//	ROOT/NAME/             an ordinary store
//	ROOT/NAME/docker-key   the name of its key, unless it uses the default secret
//	ROOT/.discard-*/       a store that is being made or destroyed
//
// The mount directory holds what means nothing once a mount is gone:
//
//	MOUNTS/NAME/_plaintext   the mount point, which exists only while mounted
//	MOUNTS/NAME/claims.json  who has asked for the mount
//
// Each mount is served by a process of its own, and the plugin keeps no state
// in memory, so it can be killed and restarted at any moment.
package docker
