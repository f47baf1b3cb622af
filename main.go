// Command tdefs is an encrypting FUSE file system for databases.
package main

import (
	"os"

	"github.com/tdefs/tdefs/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args))
}
