package main

import (
	"fmt"
	"strings"
)

const manEnd = `.SH FILES
.TP
.I /etc/tdefs/NAME.conf
Settings of the systemd unit tdefs@NAME.service; see /usr/share/tdefs/example.conf.
.TP
.I /etc/credstore.encrypted/tdefs\-NAME
That unit's key file, sealed with systemd\-creds.
.TP
.I /var/lib/tdefs/NAME
That unit's store, by default.
.TP
.I /usr/share/doc/tdefs/
The manual. Start with README.md and docs/production.md.
.SH SEE ALSO
.BR fusermount3 (1),
.BR systemd\-creds (1),
.BR fstab (5)
`

func manPage(commands []command, version string) string {
	var b strings.Builder
	root := commands[0]
	// Hyphenation and justification would mangle flags and paths.
	fmt.Fprintf(&b, ".TH TDEFS 1 \"\" \"tdefs %s\" \"User Commands\"\n.nh\n.ad l\n", roff(version))
	fmt.Fprintf(&b, ".SH NAME\ntdefs \\- %s\n.SH SYNOPSIS\n", roff(root.summary))
	b.WriteString(".B tdefs\nCOMMAND [FLAGS] ARGUMENTS\n.SH DESCRIPTION\n")
	writeProse(&b, root.description)
	b.WriteString(".SH COMMANDS\n")
	for _, c := range commands[1:] {
		fmt.Fprintf(&b, ".SS %s\n", roff(strings.TrimSpace(c.path+" "+c.arguments)))
		writeProse(&b, strings.ToUpper(c.summary[:1])+c.summary[1:]+".\n\n"+c.description)
		for _, f := range c.flags {
			if f.name == "help" {
				continue
			}
			fmt.Fprintf(&b, ".TP\n\\fB\\-\\-%s\\fR \\fI%s\\fR\n%s\n", roff(f.name), f.value, roff(f.usage))
			if f.fallback != "" {
				fmt.Fprintf(&b, "(default: %s)\n", roff(f.fallback))
			}
		}
	}
	return b.String() + manEnd
}

// writeProse writes help text, in which indented lines are examples or tables.
func writeProse(b *strings.Builder, text string) {
	for paragraph := range strings.SplitSeq(strings.TrimSpace(text), "\n\n") {
		b.WriteString(".PP\n")
		for line := range strings.SplitSeq(paragraph, "\n") {
			if strings.HasPrefix(line, " ") {
				fmt.Fprintf(b, ".nf\n%s\n.fi\n", roff(line))
			} else {
				fmt.Fprintln(b, roff(line))
			}
		}
	}
}

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`)

// roff escapes a line, so that it prints as it is and can be pasted into a shell.
func roff(line string) string {
	if line = roffEscapes.Replace(line); strings.HasPrefix(line, ".") {
		return `\&` + line
	}
	return line
}
