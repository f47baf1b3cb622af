// Package clitest tests init, mount, unmount, run and status through the built
// binary. Most of its tests are the transcripts in testdata.
package clitest
