// Command generate writes the man page and the shell completions of tdefs from
// the definition of its command line, so that they cannot fall behind it.
//
//	go run ./packaging/generate DIR VERSION
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/tdefs/tdefs/internal/cli"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: generate DIR VERSION")
		os.Exit(2)
	}
	if err := generate(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

func generate(dir, version string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	commands := describe(cli.App())
	for name, text := range map[string]string{
		"tdefs.1":    manPage(commands, version),
		"tdefs.bash": bashCompletion(commands),
		"tdefs.zsh":  zshCompletion(commands),
		"tdefs.fish": fishCompletion(commands),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}
