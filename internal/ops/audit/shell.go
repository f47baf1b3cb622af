package audit

import "strings"

// command is a simple command of a shell script.
type command struct {
	words  []string // the program and its arguments, with quotes removed
	input  string   // the file after <
	output string   // the file after > or >>
}

// pipeline is commands joined by |.
type pipeline []command

// parseShell splits a script into pipelines. It reports false for one whose
// meaning depends on running it: variables, substitutions, patterns or groups.
func parseShell(script string) ([]pipeline, bool) {
	p := shellParser{pipelines: []pipeline{{{}}}}
	var quote byte
	for i := 0; i < len(script); i++ {
		switch c := script[i]; {
		case quote != 0 && c == quote:
			quote = 0
		case quote == '\'':
			p.word = append(p.word, c)
		case c == '$' || c == '`' || c == '\\' && (quote != 0 || i+1 == len(script)):
			return nil, false
		case quote != 0:
			p.word = append(p.word, c)
		case c == '\'' || c == '"':
			quote, p.inWord = c, true
		case c == '\\':
			i++
			p.word, p.inWord = append(p.word, script[i]), true
		case strings.IndexByte("(){}*?", c) >= 0 || !p.inWord && (c == '~' || c == '#'):
			return nil, false
		case c == ' ' || c == '\t':
			p.endWord()
		case c == '<' || c == '>':
			i += p.redirect(script[i:]) - 1
		case c == '|' && !strings.HasPrefix(script[i:], "||"):
			p.endWord()
			last := &p.pipelines[len(p.pipelines)-1]
			*last = append(*last, command{})
		case strings.IndexByte("|&;\n", c) >= 0:
			p.endWord()
			if i+1 < len(script) && script[i+1] == c {
				i++
			}
			p.pipelines = append(p.pipelines, pipeline{{}})
		default:
			p.word, p.inWord = append(p.word, c), true
		}
	}
	if quote != 0 {
		return nil, false
	}
	p.endWord()
	return p.pipelines, true
}

type shellParser struct {
	pipelines []pipeline
	word      []byte
	inWord    bool    // a word has begun, though it may be empty
	target    *string // where the word goes, after a redirection
}

func (p *shellParser) current() *command {
	last := p.pipelines[len(p.pipelines)-1]
	return &last[len(last)-1]
}

func (p *shellParser) endWord() {
	switch {
	case !p.inWord:
		return
	case p.target != nil:
		*p.target = string(p.word)
	default:
		p.current().words = append(p.current().words, string(p.word))
	}
	p.word, p.inWord, p.target = nil, false, nil
}

// redirect reads the redirection at the start of rest, and returns its length.
func (p *shellParser) redirect(rest string) int {
	isStderr := string(p.word) == "2"
	if isStderr || string(p.word) == "1" {
		p.word, p.inWord = nil, false
	}
	p.endWord()
	switch {
	case rest[0] == '<':
		p.target = &p.current().input
	case isStderr || strings.HasPrefix(rest, ">&"):
		p.target = new(string)
	default:
		p.target = &p.current().output
	}
	if strings.HasPrefix(rest, ">>") || strings.HasPrefix(rest, ">&") {
		return 2
	}
	return 1
}
