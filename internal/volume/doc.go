// Package volume is the life of a named volume: it is created, mounted while it
// has users, and removed. The Docker plugin and the CSI driver are fronts on it.
//
// It touches two directories. The root holds no plaintext and no secret, and lasts:
//
//	ROOT/NAME/             an ordinary store, or in a root of sized volumes:
//	ROOT/NAME/keyring.json   the keyring, which so can be changed when the volume is full
//	ROOT/NAME/size           the size in bytes
//	ROOT/NAME/disk.img       a file system of that size, named blank.img until it has a store
//	ROOT/NAME/store/         the store: where disk.img is mounted while the volume is
//	ROOT/.discard-*/       a volume that is being made or destroyed
//
// The mount directory holds what means nothing once a mount is gone:
//
//	MOUNTS/NAME/_plaintext   the mount point, which exists only while mounted
//	MOUNTS/NAME/claims.json  a front's record of who has asked for the mount
//
// Each mount is served by processes of its own, and no state is kept in memory,
// so a front can be killed at any moment, and any call can then be repeated.
package volume
