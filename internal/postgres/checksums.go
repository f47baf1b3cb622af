package postgres

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
)

const toolName = "pg_checksums"

// Checksums is PostgreSQL's pg_checksums, of one cluster's version.
type Checksums struct {
	path  string
	owner *syscall.Stat_t // of the cluster
}

// FindChecksums finds the program for a cluster's version, in binDir if that is not empty.
func FindChecksums(ctx context.Context, version, binDir string, owner *syscall.Stat_t) (Checksums, error) {
	dirs := []string{binDir}
	if binDir == "" {
		dirs = []string{"/usr/lib/postgresql/" + version + "/bin", "/usr/pgsql-" + version + "/bin"}
		if found, err := exec.LookPath(toolName); err == nil {
			dirs = append(dirs, filepath.Dir(found))
		}
	}
	wanted := regexp.MustCompile(`\(PostgreSQL\) ` + regexp.QuoteMeta(version) + `(\D|$)`)
	for _, dir := range dirs {
		program, err := filepath.Abs(filepath.Join(dir, toolName))
		if err != nil {
			return Checksums{}, err
		}
		t := Checksums{path: program, owner: owner}
		if out, err := t.command(ctx, "--version").Output(); err == nil && wanted.Match(out) {
			return t, nil
		}
	}
	return Checksums{}, fmt.Errorf("no %s of PostgreSQL %s that the cluster's owner can run is in %s; name its directory with --bindir",
		toolName, version, strings.Join(dirs, " or "))
}

// command runs as the cluster's owner, who controls what the tool reads.
func (t Checksums) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, t.path, args...)
	cmd.Dir = "/"
	cmd.Env = []string{"LC_ALL=C"} // its messages are parsed
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: t.owner.Uid, Gid: t.owner.Gid}}
	}
	return cmd
}

var blocksScanned = regexp.MustCompile(`(?m)^Blocks scanned:\s+(\d+)$`)

// Pages is what pg_checksums found in a cluster.
type Pages struct {
	Read, Bad int64
	Damage    []Damage
}

// Damage is what is wrong with one file of a cluster.
type Damage struct {
	File   string // from the data directory
	Detail string
	// BadPages is set for wrong checksums, and not for a file that cannot be read whole.
	BadPages bool
}

// Verify runs the tool on dir, which stands for the cluster, and counts the
// cluster's pages. The error says why not every page was read.
func (t Checksums) Verify(ctx context.Context, dir string) (Pages, error) {
	cmd := t.command(ctx, "--check", "--pgdata", dir)
	var summary bytes.Buffer
	cmd.Stdout = &summary
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return Pages{}, err
	}
	if err := cmd.Start(); err != nil {
		return Pages{}, err
	}
	// A line at a time, since there is one for every bad page.
	log := complaints{dir: dir}
	lines := bufio.NewScanner(stderr)
	for lines.Scan() {
		log.read(lines.Text())
	}
	log.endFile()
	_, drainErr := io.Copy(io.Discard, stderr)
	exitErr := cmd.Wait()

	scanned := blocksScanned.FindStringSubmatch(summary.String())
	switch {
	case scanned != nil && (exitErr == nil || log.pages.Bad > 0):
		log.pages.Read, err = strconv.ParseInt(scanned[1], 10, 64)
		return log.pages, errors.Join(err, lines.Err(), drainErr)
	case log.obstacle != nil:
		return log.pages, log.obstacle
	case exitErr != nil:
		return log.pages, fmt.Errorf("%s failed: %w", toolName, exitErr)
	}
	return log.pages, fmt.Errorf("%s printed no summary", toolName)
}

// complaints turns the tool's error messages into a list of damage.
type complaints struct {
	dir      string
	pages    Pages
	obstacle error // why the tool gave up

	// The file whose bad pages are being listed.
	file   string
	blocks []string // the first few
	count  int64
}

const blocksNamed = 5

var (
	badPage = regexp.MustCompile(`^checksum verification failed in file "(.*)", block (\d+):`)
	// A file that is cut short, gives an I/O error or is missing; not one that may not be read.
	badFile = regexp.MustCompile(`^could not .*?(?:file|directory) "(.*)".*: (?:read \d+ of \d+|Input/output error|No such file or directory)$`)
)

func (l *complaints) read(line string) {
	message, ok := strings.CutPrefix(line, toolName+": error: ")
	if !ok {
		return
	}
	message = strings.ReplaceAll(message, l.dir+"/", "")
	if match := badPage.FindStringSubmatch(message); match != nil {
		if match[1] != l.file {
			l.endFile()
			l.file = match[1]
		}
		if l.count++; l.count <= blocksNamed {
			l.blocks = append(l.blocks, match[2])
		}
		return
	}
	l.obstacle = fmt.Errorf("%s stopped: %s", toolName, message)
	switch match := badFile.FindStringSubmatch(message); {
	case match != nil:
		l.add(Damage{File: match[1], Detail: message})
	case strings.Contains(message, "pg_control CRC"):
		l.add(Damage{File: ControlFile, Detail: message})
	case strings.Contains(message, "must be shut down"):
		l.obstacle = errors.New("the cluster is running, or was not shut down cleanly")
	case strings.Contains(message, "checksums are not enabled"):
		l.obstacle = errors.New("the cluster has no checksums; turn them on with pg_checksums --enable")
	}
}

func (l *complaints) endFile() {
	if l.count == 0 {
		return
	}
	detail := "wrong checksum in block " + l.blocks[0]
	if l.count > 1 {
		detail = "wrong checksums in blocks " + strings.Join(l.blocks, ", ")
	}
	if l.count > blocksNamed {
		detail += fmt.Sprintf(" and %d more", l.count-blocksNamed)
	}
	l.add(Damage{File: l.file, Detail: detail, BadPages: true})
	l.pages.Bad += l.count
	l.blocks, l.count = nil, 0
}

func (l *complaints) add(d Damage) { l.pages.Damage = append(l.pages.Damage, d) }
