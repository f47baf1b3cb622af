package blockcipher

// implementation is the code that a Cipher runs. Each build lists those that
// the processor can run in available, the fastest first.
type implementation string

const (
	generic implementation = "generic"
	aesNI   implementation = "aes-ni"
	vaes    implementation = "vaes"
	armv8CE implementation = "armv8-ce"
)

// Hardware reports whether this package uses the processor's AES instructions.
func Hardware() bool { return available[0] != generic }

// Implementation names the code in use: "vaes", "aes-ni", "armv8-ce" or
// "generic".
func Implementation() string { return string(available[0]) }
