// Package backup makes, verifies and restores hot backups of a PostgreSQL
// cluster that lies in one or more volumes.
//
// Create copies stored files as they are, so it needs no key and sees no row.
// It lists them in a manifest, which the daemon of the cluster's volume seals.
// The manifest gets its name last, after everything else is on the disk, so a
// backup that has one is whole. Verify holds a backup against its manifest.
// Restore does the same while it copies, and then encrypts the files that start
// a recovery into the new store.
//
// The package only reads live stores and finished backups, and writes only to
// directories that it found empty.
package backup
