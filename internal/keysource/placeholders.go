package keysource

import "strings"

// The variables that carry the placeholders' values.
const (
	varDirectory = "TDEFS_KEY_DIR"
	varPrompt    = "TDEFS_KEY_PROMPT"
)

// expand replaces the placeholders of PostgreSQL's proposed cluster_key_command.
// Each becomes a reference to a variable, so the shell never parses a value,
// whatever it holds. Any other percent sign stays, as printf and date need.
func expand(command, terminalFD string) string {
	var b strings.Builder
	var quote byte // the open quotation mark, if any
	for i := 0; i < len(command); i++ {
		c, next := command[i], byte(0)
		if i+1 < len(command) {
			next = command[i+1]
		}
		switch {
		case c == '%' && next == '%':
			b.WriteByte('%')
			i++
		case c == '%' && next == 'd':
			b.WriteString(reference(varDirectory, quote))
			i++
		case c == '%' && next == 'p':
			b.WriteString(reference(varPrompt, quote))
			i++
		case c == '%' && next == 'R':
			b.WriteString(terminalFD)
			i++
		case c == '\\' && quote != '\'' && next != 0:
			b.WriteString(command[i : i+2])
			i++
		default:
			if c == quote {
				quote = 0
			} else if quote == 0 && (c == '\'' || c == '"') {
				quote = c
			}
			b.WriteByte(c)
		}
	}
	return b.String()
}

// reference expands to one word both inside and outside double quotes.
func reference(variable string, quote byte) string {
	word := `${` + variable + `+"$` + variable + `"}`
	if quote == '\'' {
		return "'" + word + "'"
	}
	return word
}
