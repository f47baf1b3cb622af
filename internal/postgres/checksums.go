package postgres

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
)

const toolName = "pg_checksums"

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

// VerifyPages has pg_checksums read the stopped cluster, which lies in the volume
// that is mounted at root. The error says why not every page was read.
func (c *Cluster) VerifyPages(ctx context.Context, root, binDir string) (Pages, error) {
	program, err := c.findProgram(ctx, toolName, binDir)
	if err != nil {
		return Pages{}, err
	}
	standIn, err := os.MkdirTemp("", "tdefs-check-")
	if err != nil {
		return Pages{}, err
	}
	defer os.RemoveAll(standIn) //nolint:errcheck // it holds only links
	lost, err := linkCluster(standIn, c.Dir, root)
	if err != nil {
		return Pages{}, err
	}
	pages, err := c.runChecksums(ctx, program, standIn)
	if err == nil && len(lost) > 0 {
		err = fmt.Errorf("all but these tablespaces, which cannot be reached, were checked: %s", strings.Join(lost, ", "))
	}
	return pages, err
}

// runChecksums runs the program on dir, which stands for the cluster.
func (c *Cluster) runChecksums(ctx context.Context, program, dir string) (Pages, error) {
	cmd := c.command(ctx, program, "--check", "--pgdata", dir)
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
