package cli

import "runtime/debug"

// version is set for a release with
//
//	-ldflags "-X github.com/tdefs/tdefs/internal/cli.version=1.2.3"
var version string

// Version returns the release's version, or else the one that the Go
// toolchain recorded in the binary.
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
