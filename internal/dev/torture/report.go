package torture

import (
	"fmt"
	"io"
	"text/tabwriter"
)

// WriteTable prints results as a Markdown table that also lines up in a terminal.
func WriteTable(w io.Writer, results []Result) error {
	table := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	fmt.Fprintln(table, "| layer\t| database\t| disk\t| faults\t| crashes\t| restarted\t| clean\t| commits\t| lost\t| short pages\t| verdict\t|")
	fmt.Fprintln(table, "| ---\t| ---\t| ---\t| ---\t| ---:\t| ---:\t| ---:\t| ---:\t| ---:\t| ---:\t| ---\t|")
	for _, r := range results {
		fmt.Fprintf(table, "| %s\t| %s\t| %s\t| %s\t| %d\t| %d\t| %d\t| %d\t| %d\t| %d\t| %s\t|\n",
			r.layer(), r.database(), r.Disk, r.faults(), r.Done, r.Restarted, r.Clean, r.Acknowledged, r.Lost, r.ShortPages, r.verdict())
	}
	return table.Flush()
}

func (r Result) verdict() string {
	switch {
	case !r.Passed():
		return "FAILED"
	case r.Control:
		return "loses, as it must"
	case r.Done < r.Crashes:
		return "not finished"
	case r.Layer != Tdefs:
		return "for comparison"
	}
	return "passed"
}
