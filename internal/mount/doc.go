// Package mount knows the kernel's mount table and the directory that a volume
// is mounted on. It checks and guards the bare directory, tells a live mount
// from a dead one, and unmounts, but never lazily.
//
// It touches neither a store nor a key. Only Probe sends a request to a mount,
// so a dead or hung one is found like any other.
package mount
