package main

import (
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/blockcipher"
)

// command is a command with its full name, such as "tdefs key add".
type command struct {
	path        string
	summary     string
	description string
	arguments   string
	flags       []flag
	children    []command // only of tdefs itself and of groups such as key
}

func (c command) name() string { return c.path[strings.LastIndexByte(c.path, ' ')+1:] }

type flag struct {
	name     string // without dashes
	value    string // the placeholder, or "" for a switch
	usage    string
	fallback string   // the default, if it is worth stating
	choices  []string // the possible values, if they are few
	isPath   bool
}

// describe lists tdefs itself and then every visible command.
func describe(app *cli.App) []command {
	root := describeCommand(app.Name, &cli.Command{Usage: app.Usage, Description: app.Description, Subcommands: app.Commands})
	root.flags = append(root.flags, flag{name: "version", usage: "print the version"})
	return flatten(root)
}

func flatten(c command) []command {
	all := []command{c}
	for _, child := range c.children {
		all = append(all, flatten(child)...)
	}
	return all
}

func describeCommand(path string, source *cli.Command) command {
	c := command{path: path, summary: source.Usage, description: source.Description, arguments: source.ArgsUsage}
	for _, f := range source.VisibleFlags() {
		c.flags = append(c.flags, describeFlag(f.(cli.DocGenerationFlag)))
	}
	c.flags = append(c.flags, flag{name: "help", usage: "show help"})
	for _, child := range source.VisibleCommands() {
		c.children = append(c.children, describeCommand(path+" "+child.Name, child))
	}
	return c
}

func describeFlag(source cli.DocGenerationFlag) flag {
	f := flag{name: source.Names()[0], usage: strings.ReplaceAll(source.GetUsage(), "`", "")}
	if !source.TakesValue() {
		return f
	}
	f.value = "VALUE"
	if parts := strings.Split(source.GetUsage(), "`"); len(parts) >= 3 {
		f.value = parts[1]
	}
	if text := strings.Trim(source.GetDefaultText(), `"`); text != "0" && text != "0s" {
		f.fallback = text
	}
	switch f.value {
	case "F", "FILE", "DIR", "PATH", "CMD", "COMMAND":
		f.isPath = true
	}
	switch f.name {
	case "cipher":
		for _, algorithm := range blockcipher.Algorithms() {
			f.choices = append(f.choices, algorithm.String())
		}
	case "log-level":
		f.choices = []string{"debug", "info", "warn", "error"}
	case "log-format":
		f.choices = []string{"text", "json"}
	}
	return f
}
