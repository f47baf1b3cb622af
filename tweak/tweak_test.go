package tweak

import (
	"bytes"
	"encoding/hex"
	"math"
	"testing"

	"github.com/tdefs/tdefs/blockcipher"
)

var (
	generation = bytes.Repeat([]byte{0x11}, 32)
	volume     = [16]byte(bytes.Repeat([]byte{0x22}, 16))
	file       = [16]byte(bytes.Repeat([]byte{0x33}, 16))
)

// The vectors come from "openssl kdf ... HKDF", given the info that the package
// comment describes. If they change, stored files no longer decrypt.
func TestKeyVectors(t *testing.T) {
	for _, want := range []struct {
		algorithm    blockcipher.Algorithm
		file, header string
	}{
		{
			blockcipher.AES256XTS,
			"c7662ec0b3b96a6d57a6c1ca054f42dd9e184308c1601e8508dcc8d9d2e74c6c5a11a980480810e97e1fc3a9ecd20a0c287eb3982f625b0e7e99e1ba7894b75f",
			"be1d2be912eabbfbc2d67033eb1761b78bf4c7bb58059f621ebbff8dbceba65e",
		},
		{
			blockcipher.AES128XTS,
			"d735617f7d1171cdb8e33917b099ee7f9490fbfba56bf382db54e2e6c44a3244",
			"478bb7c176d6622979fe0796dadf3c7c4c496892db9a9d990d53c1f267efc830",
		},
		{
			blockcipher.AES256CTR,
			"7d27ad1ef7112e5031b060687f5bfa3939ef1b0b1a5d5c6e2b350a2dc0b0e9bb",
			"667727dc425c5a193df2849fe0897b1084aef2a64e7653d3ea31e44b5a6a2945",
		},
		{
			blockcipher.AES128CTR,
			"df01a96f30fd85261a81e8ce81705835",
			"6f02de0c87957655d92a0c8372d4b9eb43a46678b61c486e927d5ea1dec0bd9e",
		},
	} {
		key, err := FileKey(generation, want.algorithm, volume, file)
		if err != nil || hex.EncodeToString(key) != want.file {
			t.Errorf("%v: file key %x, %v", want.algorithm, key, err)
		}
		key, err = HeaderKey(generation, want.algorithm, volume, file)
		if err != nil || hex.EncodeToString(key) != want.header {
			t.Errorf("%v: header key %x, %v", want.algorithm, key, err)
		}
	}
}

func TestBadInput(t *testing.T) {
	if _, err := FileKey(generation[:31], blockcipher.AES256XTS, volume, file); err == nil {
		t.Error("a short generation key was accepted")
	}
	if _, err := HeaderKey(generation, 0, volume, file); err == nil {
		t.Error("an unknown algorithm was accepted")
	}
}

func TestLocate(t *testing.T) {
	for _, want := range []struct {
		offset int64
		block  uint64
		cell   int
	}{
		{0, 0, 0}, {15, 0, 0}, {16, 0, 1}, {8191, 0, 511}, {8192, 1, 0},
		{math.MaxInt64, 1<<50 - 1, 511},
	} {
		if block, cell := Locate(want.offset); block != want.block || cell != want.cell {
			t.Errorf("Locate(%d) = %d, %d", want.offset, block, cell)
		}
	}
	defer func() {
		if recover() == nil {
			t.Error("a negative offset did not panic")
		}
	}()
	Locate(-1)
}
