package check

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
)

const toolName = "pg_checksums"

// A tool is PostgreSQL's pg_checksums, of one cluster's version.
type tool struct {
	path  string
	owner *syscall.Stat_t // of the cluster
}

func findTool(ctx context.Context, version, binDir string, owner *syscall.Stat_t) (tool, error) {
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
			return tool{}, err
		}
		t := tool{path: program, owner: owner}
		if out, err := t.command(ctx, "--version").Output(); err == nil && wanted.Match(out) {
			return t, nil
		}
	}
	return tool{}, fmt.Errorf("no %s of PostgreSQL %s that the cluster's owner can run is in %s; name its directory with --bindir",
		toolName, version, strings.Join(dirs, " or "))
}

// command runs as the cluster's owner, who controls what the tool reads.
func (t tool) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, t.path, args...)
	cmd.Dir = "/"
	cmd.Env = []string{"LC_ALL=C"} // its messages are parsed
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: t.owner.Uid, Gid: t.owner.Gid}}
	}
	return cmd
}

var blocksScanned = regexp.MustCompile(`(?m)^Blocks scanned:\s+(\d+)$`)

// verify runs the tool on dir, which stands for the cluster, and counts the
// cluster's pages. The error says why not every page was read.
func (t tool) verify(ctx context.Context, dir string, cluster *Cluster) ([]Finding, error) {
	cmd := t.command(ctx, "--check", "--pgdata", dir)
	var summary bytes.Buffer
	cmd.Stdout = &summary
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	// A line at a time, since there is one for every bad page.
	log := complaints{dir: dir, cluster: cluster}
	lines := bufio.NewScanner(stderr)
	for lines.Scan() {
		log.read(lines.Text())
	}
	log.endFile()
	_, drainErr := io.Copy(io.Discard, stderr)
	exitErr := cmd.Wait()

	scanned := blocksScanned.FindStringSubmatch(summary.String())
	switch {
	case scanned != nil && (exitErr == nil || cluster.BadPages > 0):
		cluster.Pages, err = strconv.ParseInt(scanned[1], 10, 64)
		return log.findings, errors.Join(err, lines.Err(), drainErr)
	case log.obstacle != nil:
		return log.findings, log.obstacle
	case exitErr != nil:
		return log.findings, fmt.Errorf("%s failed: %w", toolName, exitErr)
	}
	return log.findings, fmt.Errorf("%s printed no summary", toolName)
}

// complaints turns the tool's error messages into findings.
type complaints struct {
	dir      string
	cluster  *Cluster
	findings []Finding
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
		l.add(match[1], DamagedCluster, message)
	case strings.Contains(message, "pg_control CRC"):
		l.add(controlFile, DamagedCluster, message)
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
	l.add(l.file, BadPages, detail)
	l.cluster.BadPages += l.count
	l.blocks, l.count = nil, 0
}

func (l *complaints) add(file string, kind Kind, detail string) {
	l.findings = append(l.findings, Finding{Path: path.Join(l.cluster.Path, file), Kind: kind, Detail: detail})
}
