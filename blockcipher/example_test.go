package blockcipher_test

import (
	"crypto/rand"
	"fmt"
	"log"

	"github.com/tdefs/tdefs/blockcipher"
)

func Example() {
	key := make([]byte, blockcipher.AES256XTS.KeySize())
	if _, err := rand.Read(key); err != nil {
		log.Fatal(err)
	}
	c, err := blockcipher.New(blockcipher.AES256XTS, key)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Wipe()

	// Encrypt cells 10 and 11 of block 3 in place, then decrypt only cell 11.
	cells := []byte("the first cell, the second cell.")
	c.Encrypt(cells, cells, 3, 10)
	second := cells[16:]
	c.Decrypt(second, second, 3, 11)
	fmt.Printf("%s\n", second)
	// Output: the second cell.
}
