// Package transfer copies or moves a directory tree into a store, and copies
// it out again. It needs no mount.
//
// Both directions share one pipeline, which takes the files in bounded batches:
//
//  1. copy each file, with its owner, mode and times, into a staging directory;
//  2. sync;
//  3. read the copy back from the disk and compare it with the source;
//  4. publish it: rename it to its real name, never over another file;
//  5. for a move: sync again, and only then delete the source.
//
// So a file under its real name is whole, whenever the power fails, and
// anything in the staging directory may be thrown away. That leaves little to
// remember: a journal says which source the destination belongs to, and a
// resume finds the rest by comparing the two trees.
//
// Root runs this over trees that the database's user owns. Every path is
// therefore resolved one name at a time from a descriptor, following no link.
package transfer
