package audit

import (
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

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
	file, err := syntax.NewParser(syntax.Variant(syntax.LangPOSIX)).Parse(strings.NewReader(script), "")
	if err != nil {
		return nil, false
	}
	var pipelines []pipeline
	for _, statement := range file.Stmts {
		more, ok := pipelinesOf(statement)
		if !ok {
			return nil, false
		}
		pipelines = append(pipelines, more...)
	}
	return pipelines, true
}

func pipelinesOf(statement *syntax.Stmt) ([]pipeline, bool) {
	switch node := statement.Cmd.(type) {
	case *syntax.CallExpr:
		c, ok := commandOf(node, statement.Redirs)
		return []pipeline{{c}}, ok
	case *syntax.BinaryCmd:
		left, leftOK := pipelinesOf(node.X)
		right, rightOK := pipelinesOf(node.Y)
		if !leftOK || !rightOK {
			return nil, false
		}
		if node.Op == syntax.Pipe { // it binds tightest, so each side is one pipeline
			return []pipeline{append(left[0], right[0]...)}, true
		}
		return append(left, right...), true
	}
	return nil, false
}

func commandOf(call *syntax.CallExpr, redirections []*syntax.Redirect) (c command, ok bool) {
	for _, arg := range call.Args {
		word, ok := literal(arg)
		if !ok {
			return c, false
		}
		c.words = append(c.words, word)
	}
	for _, r := range redirections {
		file, ok := literal(r.Word)
		switch {
		case !ok || r.Hdoc != nil:
			return c, false
		case r.Op == syntax.RdrIn:
			c.input = file
		case r.N != nil && r.N.Value != "1":
		case r.Op == syntax.RdrOut || r.Op == syntax.AppOut || r.Op == syntax.RdrClob:
			c.output = file
		}
	}
	return c, len(call.Assigns) == 0
}

// literal returns a word without its quotes, unless the shell would expand it.
func literal(word *syntax.Word) (string, bool) {
	for i, part := range word.Parts {
		switch part := part.(type) {
		case *syntax.SglQuoted:
		case *syntax.Lit:
			if strings.ContainsAny(part.Value, "*?{}") || i == 0 && strings.HasPrefix(part.Value, "~") {
				return "", false
			}
		case *syntax.DblQuoted:
			for _, inner := range part.Parts {
				if _, ok := inner.(*syntax.Lit); !ok {
					return "", false
				}
			}
		default:
			return "", false
		}
	}
	fields, err := expand.Fields(&expand.Config{}, word)
	return strings.Join(fields, ""), err == nil
}
