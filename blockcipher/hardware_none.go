//go:build (!amd64 && !arm64) || purego

package blockcipher

const (
	hasHardware  = false
	hardwareName = ""
)

// hardwareEngine is never made in this build.
type hardwareEngine struct{ genericEngine }

func newHardwareEngine(_, _ []byte) *hardwareEngine {
	panic("blockcipher: no assembly in this build")
}
