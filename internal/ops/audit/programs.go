package audit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/tdefs/tdefs/internal/failure"
)

// programTimeout ends a program that waits on a dead network mount or a FIFO.
const programTimeout = time.Minute

// configure finds PostgreSQL's programs and the cluster's configuration.
func (c *cluster) configure(ctx context.Context, o Options) (err error) {
	if c.binDir, err = c.findBinDir(ctx, o.BinDir); err != nil {
		return err
	}
	if c.pid != 0 {
		args, err := commandLine(c.pid)
		if err != nil {
			return err
		}
		c.options, c.configFile = serverOptions(args)
	}
	switch {
	case o.ConfigFile != "":
		if c.configFile, err = filepath.Abs(o.ConfigFile); err != nil {
			return err
		}
	case c.configFile == "" || !filepath.IsAbs(c.configFile):
		// A relative name was relative to wherever the server was started.
		c.configFile = c.findConfigFile(ctx)
	}
	dir, err := c.setting(ctx, "data_directory")
	if err == nil && !sameFile(dir, c.dir) {
		err = fmt.Errorf("%s configures the cluster in %s, not the one in %s", c.configFile, dir, c.dir)
	}
	return err
}

// findBinDir returns the directory with the programs of the cluster's version.
// It never takes one from postmaster.opts: a restored backup is not trusted.
func (c *cluster) findBinDir(ctx context.Context, given string) (string, error) {
	var candidates []string
	if given != "" {
		candidates = []string{given}
	} else {
		if exe, err := os.Readlink(procPath(c.pid, "exe")); err == nil {
			candidates = append(candidates, filepath.Dir(exe))
		}
		candidates = append(candidates, "/usr/lib/postgresql/"+c.version+"/bin", "/usr/pgsql-"+c.version+"/bin")
		if path, err := exec.LookPath("postgres"); err == nil {
			candidates = append(candidates, filepath.Dir(path))
		}
	}
	wanted := regexp.MustCompile(`\(PostgreSQL\) ` + c.version + `(\D|$)`)
	for _, candidate := range candidates {
		dir, err := filepath.Abs(candidate)
		if err != nil {
			return "", err
		}
		if out, err := c.output(ctx, filepath.Join(dir, "postgres"), "--version"); err == nil && wanted.MatchString(out) {
			return dir, nil
		}
	}
	return "", failure.WithHint(
		fmt.Errorf("no postgres program of version %s that the cluster's owner can run in %s", c.version, strings.Join(candidates, ", ")),
		"name the directory that holds it with --bindir")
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
func (c *cluster) findConfigFile(ctx context.Context) string {
	root := filepath.Join(cmp.Or(os.Getenv("PG_CLUSTER_CONF_ROOT"), "/etc/postgresql"), c.version)
	var candidates []string
	entries, _ := os.ReadDir(root) // only Debian has it
	for _, entry := range entries {
		candidates = append(candidates, filepath.Join(root, entry.Name(), "postgresql.conf"))
	}
	for _, file := range candidates {
		dir, err := c.output(ctx, filepath.Join(c.binDir, "postgres"), "-C", "data_directory", "-D", filepath.Dir(file))
		if err == nil && sameFile(dir, c.dir) {
			return file
		}
	}
	if lastStart, err := readSmall(filepath.Join(c.dir, "postmaster.opts")); err == nil {
		if match := lastConfigFile.FindStringSubmatch(lastStart); match != nil && exists(match[1]) {
			return match[1]
		}
	}
	return filepath.Join(c.dir, "postgresql.conf")
}

// setting asks postgres for a setting's value, so that includes, ALTER SYSTEM
// and every spelling of a value count exactly as they do for the server.
func (c *cluster) setting(ctx context.Context, name string) (string, error) {
	args := append([]string{"-C", name, "-D", c.dir, "-c", "config_file=" + c.configFile}, c.options...)
	return c.output(ctx, filepath.Join(c.binDir, "postgres"), args...)
}

// output runs a program as the cluster's owner, who controls what it reads.
func (c *cluster) output(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, programTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = "/"
	cmd.Env = []string{"LC_ALL=C", "PATH=/usr/bin:/bin"}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: c.uid, Gid: c.gid}}
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		if message := strings.Join(strings.Fields(stderr.String()), " "); message != "" {
			err = errors.New(message)
		}
		return "", fmt.Errorf("%s failed: %w", filepath.Base(program), err)
	}
	return strings.TrimSuffix(string(out), "\n"), nil
}
