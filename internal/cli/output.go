package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/escape"
)

// jsonFlag is the --json flag of every report.
func jsonFlag() cli.Flag {
	return &cli.BoolFlag{Name: "json", Usage: "print the report as JSON", DisableDefaultText: true}
}

// printJSON writes a report to standard output.
func printJSON[Report any](c *cli.Context, report Report) error {
	encoder := json.NewEncoder(escape.JSON(c.App.Writer))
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

// printable makes text that may hold a name safe to show.
func printable(s string) string { return escape.Text(s) }

// shellWord quotes s, where needed, for a command that the user may paste.
func shellWord(s string) string {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("/._-+:,@=", r)
	}
	if s != "" && !strings.ContainsFunc(s, special) {
		return s
	}
	if printable(s) != s {
		// Between plain quotes, the shell would not undo the escapes.
		var b strings.Builder
		for _, c := range []byte(s) {
			if c >= utf8.RuneSelf || special(rune(c)) {
				fmt.Fprintf(&b, `\x%02x`, c)
			} else {
				b.WriteByte(c)
			}
		}
		return "$'" + b.String() + "'"
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
