package main

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// line is one metric of one row.
type line struct {
	metricResult
	title    string
	disk     string
	headline bool
}

func (rep *report) lines(keep func(line) bool) []line {
	var lines []line
	for _, r := range rep.Rows {
		for _, m := range r.Metrics {
			l := line{m, r.Title, r.Disk, r.Headline && r.Disk == ""}
			if r.Disk != "" {
				l.title += ", on " + r.Disk
			}
			l.Scores = slices.SortedStableFunc(slices.Values(m.Scores), func(a, b score) int { return byContender(a.Contender, b.Contender) })
			if m.Name != "" {
				l.title += ": " + m.Name
			}
			if keep(l) {
				lines = append(lines, l)
			}
		}
	}
	return lines
}

func (l line) hasShares() bool {
	return slices.ContainsFunc(l.Scores, func(s score) bool { return s.Share != nil })
}

func quantity(value float64, unit string) string {
	decimals := 2
	if value >= 100 {
		decimals = 0
	} else if value >= 10 {
		decimals = 1
	}
	return fmt.Sprintf("%.*f %s", decimals, value, unit)
}

func (c comparison) String() string {
	if c.Interval == nil {
		return fmt.Sprintf("%.2f", c.Ratio)
	}
	return fmt.Sprintf("%.2f (%.2f–%.2f)", c.Ratio, c.Interval[0], c.Interval[1])
}

func (s score) rounds() string {
	if len(s.Setups) > 1 {
		return fmt.Sprintf("%d on %d setups", len(s.Samples), len(s.Setups))
	}
	return fmt.Sprint(len(s.Samples))
}

func (s score) comparisons() string {
	var parts []string
	if s.Share != nil {
		parts = append(parts, fmt.Sprintf("%v of %s", s.Share, s.Share.Against))
	}
	for _, c := range s.Others {
		parts = append(parts, fmt.Sprintf("%v of %s", c, c.Against))
	}
	return strings.Join(parts, "; ")
}

func (rep *report) markdown() []byte {
	var b bytes.Buffer
	b.WriteString("# Benchmark results\n\n")
	for _, r := range rep.runs() {
		fmt.Fprintf(&b, "Started %s UTC, at pgbench scale %d, with a %d MiB file for fio.\n\n    %s\n\n",
			r.Started.Format("2006-01-02 15:04"), r.Sizes.Scale, r.Sizes.FileMiB, r.Command)
	}
	b.WriteString("A cell without a unit is speed as a share of the baseline, with its 95% interval; above 1 is better.\n" +
		"The baseline is plain, but plain-loop for fscrypt, and cp or openssl in their rows.\n")

	matrix(&b, "Headline", rep.lines(func(l line) bool { return l.headline && l.Scores != nil }))
	matrix(&b, "Other rows", rep.lines(func(l line) bool { return !l.headline && l.hasShares() }))
	matrix(&b, "Largest values seen", rep.lines(func(l line) bool { return l.Sense == peak && l.Scores != nil }))

	var failures []string
	for _, r := range rep.Rows {
		for _, text := range r.Errors {
			failures = append(failures, "    "+r.Name+": "+strings.Join(strings.Fields(text), " "))
		}
	}
	if failures != nil {
		fmt.Fprintf(&b, "\n## Failures\n\n%s\n", strings.Join(failures, "\n"))
	}

	tableHead(&b, "Every figure", "work", "contender", "value", "rounds", "speed")
	for _, l := range rep.lines(func(line) bool { return true }) {
		for _, s := range l.Scores {
			tableRow(&b, l.title, s.Contender, quantity(s.Value, l.Unit), s.rounds(), s.comparisons())
		}
	}
	tableHead(&b, "Machine", "part", "value")
	for _, f := range rep.Machine {
		tableRow(&b, f.Name, f.Value)
	}
	return b.Bytes()
}

// byContender orders names as -list does, with any others last.
func byContender(a, b string) int {
	rank := func(name string) uint {
		return uint(slices.IndexFunc(allContenders(), func(c contender) bool { return c.name == name }))
	}
	return cmp.Compare(rank(a), rank(b))
}

// matrix writes a table with a column for each contender.
func matrix(b *bytes.Buffer, heading string, lines []line) {
	if lines == nil {
		return
	}
	columns := []string{"work"}
	for _, l := range lines {
		for _, s := range l.Scores {
			if !slices.Contains(columns[1:], s.Contender) {
				columns = append(columns, s.Contender)
			}
		}
	}
	slices.SortStableFunc(columns[1:], byContender)
	tableHead(b, heading, columns...)
	for _, l := range lines {
		cells := make([]string, len(columns))
		cells[0] = l.title
		for _, s := range l.Scores {
			cell := quantity(s.Value, l.Unit)
			if s.Share != nil {
				cell = s.Share.String()
			}
			cells[1+slices.Index(columns[1:], s.Contender)] = cell
		}
		tableRow(b, cells...)
	}
}

func tableHead(b *bytes.Buffer, heading string, columns ...string) {
	if heading != "" {
		fmt.Fprintf(b, "\n## %s\n\n", heading)
	}
	tableRow(b, columns...)
	tableRow(b, slices.Repeat([]string{"---"}, len(columns))...)
}

func tableRow(b *bytes.Buffer, cells ...string) {
	for _, cell := range cells {
		fmt.Fprintf(b, "| %s ", strings.ReplaceAll(cell, "|", `\|`))
	}
	b.WriteString("|\n")
}
