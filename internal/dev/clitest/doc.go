// Package clitest tests init, mount, unmount, run and status through the built
// binary. Most of its tests are the transcripts in testdata, each of which works
// in a scratch directory or on a loop image of its own.
package clitest
