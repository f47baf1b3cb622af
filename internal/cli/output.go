package cli

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/urfave/cli/v2"
)

// jsonFlag is the --json flag of every report.
func jsonFlag() cli.Flag {
	return &cli.BoolFlag{Name: "json", Usage: "print the report as JSON", DisableDefaultText: true}
}

// printJSON writes a report to standard output.
func printJSON[Report any](c *cli.Context, report Report) error {
	encoder := json.NewEncoder(c.App.Writer)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}

// say writes a line to standard output.
func say(c *cli.Context, format string, args ...any) {
	fmt.Fprintln(c.App.Writer, printable(fmt.Sprintf(format, args...)))
}

// warn writes a warning to standard error.
func warn(c *cli.Context, format string, args ...any) {
	fmt.Fprintln(c.App.ErrWriter, "tdefs: warning:", printable(fmt.Sprintf(format, args...)))
}

// printable escapes control characters and invalid UTF-8, so that a file's
// name can neither forge a line of output nor steer the terminal.
func printable(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsControl(r) || r == utf8.RuneError && size == 1 {
			quoted := strconv.Quote(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// shellWord quotes s, where needed, for a command that the user may paste.
func shellWord(s string) string {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("/._-+:,@=", r)
	}
	if s != "" && !strings.ContainsFunc(s, special) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
