package audit

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

const archiveFix = "archive into a second tdefs volume, and keep that mounted; or use a tool that encrypts the archive itself"

// checkArchive checks where archive_command puts the WAL, which holds every
// row that was written.
func (a *auditor) checkArchive(ctx context.Context) {
	mode, ok := a.lookUp(ctx, "archive", "archive_mode")
	if !ok {
		return
	}
	if mode == "off" {
		a.add(Finding{Level: OK, Check: "archive", Message: "the WAL is not archived"})
		return
	}
	if a.AtLeast(15) {
		if library, _ := a.lookUp(ctx, "archive", "archive_library"); library != "" && library != "shell" {
			a.add(Finding{Warning, "archive", "", fmt.Sprintf("the library %s archives the WAL, and may store it in the clear", library), archiveFix})
			return
		}
	}
	script, ok := a.lookUp(ctx, "archive", "archive_command")
	if !ok {
		return
	}
	// The command is never quoted in a finding: it may hold a password.
	destinations, understood := archiveDestinations(script)
	for _, path := range destinations {
		a.checkPlace(place{"archive", "the WAL archive", a.Path(path), archiveFix})
	}
	if !understood {
		a.add(Finding{Warning, "archive", "", "cannot tell where archive_command sends the WAL, or whether it encrypts it", archiveFix})
	} else if len(destinations) == 0 {
		a.add(Finding{Level: OK, Check: "archive", Message: "archive_command copies nothing"})
	}
}

// What the programs that are usual in an archive_command do with the WAL.
var (
	bystanders = strings.Fields("test [ true false : exit echo sync cmp mountpoint findmnt mkdir chmod rm")
	copiers    = strings.Fields("cp install rsync mv tdefs-archive-wal")
	filters    = strings.Fields("cat gzip pigz bzip2 xz zstd lz4")
)

// archiveDestinations returns the directories to which script certainly copies
// the WAL as it is, and whether that is all that it does with it.
func archiveDestinations(script string) (dirs []string, understood bool) {
	pipelines, understood := parseShell(script)
	for _, p := range pipelines {
		// Only what derives from %p through known programs is surely plaintext.
		plain := false
		for _, c := range p {
			if len(c.words) == 0 || slices.Contains(bystanders, filepath.Base(c.words[0])) {
				plain = false
				continue
			}
			if c.words[0] == "cd" { // relative paths mean something else from here on
				return dirs, false
			}
			files, known := c.destinations()
			plain = known && (plain || c.names("%p") || slices.ContainsFunc(dirs, c.names))
			understood = understood && plain
			for _, file := range files {
				if dir := fixedPart(file); plain && dir != "/dev/null" && !slices.Contains(dirs, dir) {
					dirs = append(dirs, dir)
				}
			}
		}
	}
	return dirs, understood
}

// names reports whether the command's arguments or input include text.
func (c command) names(text string) bool {
	has := func(word string) bool { return strings.Contains(word, text) }
	return has(c.input) || slices.ContainsFunc(c.words[1:], has)
}

// destinations returns the local files that a command writes, if they are known.
func (c command) destinations() (files []string, known bool) {
	program, args := filepath.Base(c.words[0]), c.words[1:]
	if c.output != "" {
		files = []string{c.output}
	}
	for i, arg := range args {
		if file, ok := strings.CutPrefix(arg, "of="); ok && program == "dd" {
			return []string{file}, true
		}
		if i+1 < len(args) && (arg == "-o" && program == "zstd" || arg == "-t" && program != "rsync" && slices.Contains(copiers, program)) {
			return []string{args[i+1]}, true
		}
	}
	switch {
	case program == "dd":
		return files, true
	case slices.Contains(filters, program):
		// With a second file and no redirection, lz4 writes to that file.
		if n := len(args); program == "lz4" && c.output == "" && n >= 2 && args[n-2] == "%p" && !strings.HasPrefix(args[n-1], "-") {
			return args[n-1:], true
		}
		return files, true
	case slices.Contains(copiers, program) && len(args) >= 2:
		last := args[len(args)-1]
		host, _, _ := strings.Cut(last, "/")
		remote := program == "rsync" && strings.Contains(host, ":")
		return []string{last}, !remote && !strings.HasPrefix(last, "-") && last != "%p"
	}
	return nil, false
}

// fixedPart returns the directory of a path that holds %f or %p, and any other
// path as it is.
func fixedPart(path string) string {
	const percent = "\x00" // stands for %% meanwhile; no path holds it
	path = strings.ReplaceAll(path, "%%", percent)
	if i := strings.IndexByte(path, '%'); i >= 0 {
		path = path[:strings.LastIndexByte(path[:i], '/')+1]
	}
	if path == "" {
		return "."
	}
	if path != "/" {
		path = strings.TrimSuffix(path, "/")
	}
	return strings.ReplaceAll(path, percent, "%")
}
