// Package blockcipher encrypts the cells of a tdefs file with AES-XTS or
// AES-CTR. It does no I/O, and Encrypt and Decrypt do not allocate.
//
// A file is a sequence of 8192-byte blocks, numbered from 0, and a block is
// 512 cells of 16 bytes. Each cell is enciphered alone, so any run of cells
// can be read or rewritten without its neighbours. Neither mode detects
// tampering.
//
// # XTS
//
// A block is one data unit of IEEE 1619. The first half of the key encrypts
// the data and the second half the tweak. The tweak is the block number as a
// 128-bit little-endian integer, and cell j multiplies its encryption by α^j.
// So golang.org/x/crypto/xts decrypts a block given its number as the sector.
// There is no ciphertext stealing.
//
// # CTR
//
// The counter of a cell is its number in the file, 512*block + cell, as a
// 128-bit big-endian integer. There is no nonce, because each file has its own
// key. So [crypto/cipher.NewCTR] with an all-zero IV decrypts a file from its
// start. Overwriting a cell reuses its keystream.
//
// # Zero cells
//
// In both modes, a ciphertext cell of 16 zero bytes decrypts to zeros, so that
// holes and preallocated space read as they do on a plain file system. Zeros
// are encrypted like any other plaintext.
//
// # Implementations
//
// On amd64 with AES-NI and on arm64 with the crypto extension, the package
// uses assembly that runs in constant time for a given length and pattern of
// zero cells, key schedule included. Elsewhere, or with the purego build tag,
// it uses [crypto/aes], which is not constant-time without hardware support.
//
// Where amd64 also has VAES, VPCLMULQDQ and AVX2, both modes take 16 cells at a
// time in 256-bit registers, and leave the rest of a run to AES-NI.
package blockcipher
