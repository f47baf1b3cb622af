package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The marks in a page between which its figures stand.
const (
	figuresBegin = "<!-- bench -->\n"
	figuresEnd   = "<!-- /bench -->\n"
)

// publish writes the results in dir into the pages of the checkout at root.
func publish(dir, root string) error {
	rep, err := loadReport(dir)
	if err != nil {
		return err
	}
	if len(rep.Rows) == 0 {
		return fmt.Errorf("%s holds no results", dir)
	}
	for _, r := range rep.Rows {
		if r.Errors != nil {
			return fmt.Errorf("row %s has errors; measure it again with -resume", r.Name)
		}
	}
	if err := fill(filepath.Join(root, "docs/performance.md"), rep.figures()); err != nil {
		return err
	}
	return errors.Join(
		fill(filepath.Join(root, "README.md"), rep.summary()),
		os.WriteFile(filepath.Join(root, "docs/performance.svg"), rep.chart(), 0o644),
	)
}

func fill(path string, figures []byte) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), figuresBegin)
	_, after, found := strings.Cut(rest, figuresEnd)
	if !found {
		return fmt.Errorf("%s lacks the lines %q and %q", path, figuresBegin, figuresEnd)
	}
	return os.WriteFile(path, fmt.Appendf(nil, "%s%s\n%s\n\n%s%s", before, figuresBegin, bytes.TrimSpace(figures), figuresEnd, after), 0o644)
}

// only returns the lines with just the wanted scores, leaving out those with none.
func only(lines []line, wanted func(contender string) bool) (kept []line) {
	for _, l := range lines {
		l.Scores = slices.DeleteFunc(slices.Clone(l.Scores), func(s score) bool { return !wanted(s.Contender) })
		if len(l.Scores) > 0 {
			kept = append(kept, l)
		}
	}
	return kept
}

func among(names ...string) func(string) bool {
	return func(name string) bool { return slices.Contains(names, name) }
}

// summary is the README's table.
func (rep *report) summary() []byte {
	var b bytes.Buffer
	matrix(&b, "", only(rep.lines(func(l line) bool { return l.headline && l.Unit == "tps" }), among(direct, tdefs, gocryptfs)))
	return b.Bytes()
}

// figures is the performance page's tables. It leaves out the baselines that
// only some rows have.
func (rep *report) figures() []byte {
	var b bytes.Buffer
	usual := among(plain, direct, tdefs, gocryptfs)
	matrix(&b, "Headline", only(rep.lines(func(l line) bool { return l.headline }), usual))
	b.WriteString("\n![The headline figures as a chart](performance.svg)\n")
	matrix(&b, "Other work", only(rep.lines(func(l line) bool { return !l.headline && l.disk == "" }), usual))
	matrix(&b, "Other file systems", only(rep.lines(func(l line) bool { return l.disk != "" }), usual))
	matrix(&b, "Other contenders", only(rep.lines(func(l line) bool { return l.headline }), func(name string) bool {
		return !usual(name) && name != plainLoop
	}))
	b.WriteString("\nThese figures come from:\n\n```sh\n")
	for _, r := range rep.runs() {
		fmt.Fprintln(&b, r.Command)
	}
	b.WriteString("```\n")
	return b.Bytes()
}
