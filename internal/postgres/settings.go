package postgres

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Configure finds PostgreSQL's programs and the cluster's configuration.
// An argument that is not empty overrides the search.
func (c *Cluster) Configure(ctx context.Context, binDir, configFile string) error {
	server, err := c.findProgram(ctx, "postgres", binDir)
	if err != nil {
		return err
	}
	c.BinDir = filepath.Dir(server)
	if c.PID != 0 {
		cmdline, err := os.ReadFile(procPath(c.PID, "cmdline"))
		if err != nil {
			return err
		}
		c.options, c.ConfigFile = serverOptions(strings.Split(strings.TrimRight(string(cmdline), "\x00"), "\x00")[1:])
	}
	switch {
	case configFile != "":
		if c.ConfigFile, err = filepath.Abs(configFile); err != nil {
			return err
		}
	case c.ConfigFile == "" || !filepath.IsAbs(c.ConfigFile):
		// A relative name was relative to wherever the server was started.
		c.ConfigFile = c.findConfigFile(ctx)
	}
	dir, err := c.Setting(ctx, "data_directory")
	if err == nil && !sameFile(dir, c.Dir) {
		err = fmt.Errorf("%s configures the cluster in %s, not the one in %s", c.ConfigFile, dir, c.Dir)
	}
	return err
}

// serverOptions takes a server's command line apart: the settings on it, and
// the configuration file that it names, if any.
func serverOptions(args []string) (options []string, configFile string) {
	for i := 0; i < len(args); i++ {
		if args[i] == "-F" {
			options = append(options, "-c", "fsync=off")
		}
		if len(args[i]) < 2 || args[i][0] != '-' || !strings.ContainsRune("-cD", rune(args[i][1])) {
			continue
		}
		flag, value := args[i][1], args[i][2:]
		if value == "" && i+1 < len(args) {
			i++
			value = args[i]
		}
		name, setting, _ := strings.Cut(value, "=")
		switch name = strings.ReplaceAll(strings.ToLower(name), "-", "_"); {
		case flag == 'D':
			configFile = cmp.Or(configFile, filepath.Join(value, "postgresql.conf"))
		case name == "config_file":
			configFile = setting
		case name != "data_directory":
			options = append(options, "-c", value)
		}
	}
	return options, configFile
}

var lastConfigFile = regexp.MustCompile(`"(?:--|-c)?config[_-]file=(/[^"]*)"`)

// findConfigFile returns the file that the cluster is most likely to start with.
func (c *Cluster) findConfigFile(ctx context.Context) string {
	root := filepath.Join(cmp.Or(os.Getenv("PG_CLUSTER_CONF_ROOT"), "/etc/postgresql"), c.Version)
	var candidates []string
	entries, _ := os.ReadDir(root) // only Debian has it
	for _, entry := range entries {
		candidates = append(candidates, filepath.Join(root, entry.Name(), "postgresql.conf"))
	}
	for _, file := range candidates {
		dir, err := c.Output(ctx, filepath.Join(c.BinDir, "postgres"), "-C", "data_directory", "-D", filepath.Dir(file))
		if err == nil && sameFile(dir, c.Dir) {
			return file
		}
	}
	if lastStart, err := readStart(filepath.Join(c.Dir, "postmaster.opts"), 64<<10); err == nil {
		if match := lastConfigFile.FindStringSubmatch(string(lastStart)); match != nil && exists(match[1]) {
			return match[1]
		}
	}
	return filepath.Join(c.Dir, "postgresql.conf")
}

// Setting asks postgres for a setting's value, so that includes, ALTER SYSTEM
// and every spelling of a value count exactly as they do for the server.
func (c *Cluster) Setting(ctx context.Context, name string) (string, error) {
	args := append([]string{"-C", name, "-D", c.Dir, "-c", "config_file=" + c.ConfigFile}, c.options...)
	return c.Output(ctx, filepath.Join(c.BinDir, "postgres"), args...)
}
