package cli

import (
	"regexp"
	"runtime/debug"
)

// release is the version of this source. scripts/package.sh reads this line.
const release = "0.2.0"

// version replaces it in a build with
//
//	-ldflags "-X github.com/tdefs/tdefs/internal/cli.version=1.2.3"
var version string

// Version returns the version that the build was given, or else the tag that it
// was built from, or else the source's own.
func Version() string {
	if version != "" {
		return version
	}
	// Between tags, the Go toolchain makes a version up, with a date and a commit.
	if info, ok := debug.ReadBuildInfo(); ok {
		if tag := regexp.MustCompile(`^v(\d+\.\d+\.\d+)$`).FindStringSubmatch(info.Main.Version); tag != nil {
			return tag[1]
		}
	}
	return release
}
