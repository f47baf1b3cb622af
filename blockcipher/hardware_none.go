//go:build (!amd64 && !arm64) || purego

package blockcipher

var available = []implementation{generic}

// hardwareEngine is never made in this build.
type hardwareEngine struct{ genericEngine }

func newHardwareEngine(_ implementation, _, _ []byte) *hardwareEngine {
	panic("blockcipher: no assembly in this build")
}
