package main

import (
	"fmt"
	"strings"
)

// quote makes s one word for bash or zsh.
func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

const bashStart = `# bash completion for tdefs. Generated; do not edit.
_tdefs() {
	local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]}
	local command=tdefs commands flags word
	COMPREPLY=()
	# bash splits --flag=value into three words.
	[[ $current == = ]] && current=
	[[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD-2]}
	for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
		[[ $word == -- ]] && return
		case "$command $word" in
		%s) command+=" $word" ;;
		esac
	done
	case $command in
`

const bashEnd = `	esac
	if [[ $current == -* ]]; then
		mapfile -t COMPREPLY < <(compgen -W "$flags" -- "$current")
	else
		mapfile -t COMPREPLY < <(compgen -W "$commands" -- "$current")
	fi
}
# With no other answer, bash completes a path.
complete -o default -F _tdefs tdefs
`

func bashCompletion(commands []command) string {
	var paths []string
	for _, c := range commands[1:] {
		paths = append(paths, quote(c.path))
	}
	var b strings.Builder
	fmt.Fprintf(&b, bashStart, strings.Join(paths, " | "))
	for _, c := range commands {
		var children, flags []string
		for _, child := range c.children {
			children = append(children, child.name())
		}
		fmt.Fprintf(&b, "\t%s)\n", quote(c.path))
		for _, f := range c.flags {
			flags = append(flags, "--"+f.name)
			if f.choices != nil {
				fmt.Fprintf(&b, "\t\t[[ $previous == --%s ]] && commands=%s\n", f.name, quote(strings.Join(f.choices, " ")))
			}
		}
		if children != nil {
			fmt.Fprintf(&b, "\t\tcommands=%s\n", quote(strings.Join(children, " ")))
		}
		fmt.Fprintf(&b, "\t\tflags=%s\n\t\t;;\n", quote(strings.Join(flags, " ")))
	}
	return b.String() + bashEnd
}

const zshGroup = `	if (( CURRENT == 2 )); then
		_describe command commands
	elif (( $+functions[%[1]s_$words[2]] )); then
		shift words
		(( CURRENT-- ))
		%[1]s_$words[1]
	fi
`

var zshEscapes = strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, ":", `\:`)

func zshCompletion(commands []command) string {
	var b strings.Builder
	b.WriteString("#compdef tdefs\n# zsh completion for tdefs. Generated; do not edit.\n")
	for _, c := range commands {
		// Not _tdefs, which is the name of this file as a function.
		function := "__" + strings.ReplaceAll(c.path, " ", "_")
		fmt.Fprintf(&b, "\n%s() {\n", function)
		if c.children != nil {
			b.WriteString("\tlocal -a commands=(\n")
			for _, child := range c.children {
				fmt.Fprintf(&b, "\t\t%s\n", quote(child.name()+":"+child.summary))
			}
			fmt.Fprintf(&b, "\t)\n"+zshGroup+"}\n", function)
			continue
		}
		b.WriteString("\t_arguments -S \\\n")
		for _, f := range c.flags {
			fmt.Fprintf(&b, "\t\t%s \\\n", quote(zshSpec(f)))
		}
		b.WriteString("\t\t'*:path:_files'\n}\n")
	}
	return b.String() + "\n__tdefs\n"
}

func zshSpec(f flag) string {
	usage := "[" + zshEscapes.Replace(f.usage) + "]"
	if f.value == "" {
		return "--" + f.name + usage
	}
	action := " "
	if f.isPath {
		action = "_files"
	} else if f.choices != nil {
		action = "(" + strings.Join(f.choices, " ") + ")"
	}
	return "--" + f.name + "=" + usage + ":" + zshEscapes.Replace(f.value) + ":" + action
}

const fishStart = `# fish completion for tdefs. Generated; do not edit.

# Succeeds if the words before the cursor, after the program's, start with $argv.
function __tdefs_in
	set -l words (commandline -opc)[2..]
	string match -q -- "$argv *" "$words "
end

# Succeeds if they are exactly $argv.
function __tdefs_at
	set -l words (commandline -opc)[2..]
	test "$words" = "$argv"
end

`

var fishEscapes = strings.NewReplacer(`\`, `\\`, "'", `\'`)

func fishCompletion(commands []command) string {
	var b strings.Builder
	b.WriteString(fishStart)
	for _, c := range commands {
		condition := "__tdefs_in"
		if c.children != nil {
			condition = "__tdefs_at"
		}
		start := fmt.Sprintf("complete -c tdefs -n '%s%s'", condition, strings.TrimPrefix(c.path, "tdefs"))
		for _, child := range c.children {
			fmt.Fprintf(&b, "%s -f -a %s -d '%s'\n", start, child.name(), fishEscapes.Replace(child.summary))
		}
		for _, f := range c.flags {
			value := ""
			switch {
			case f.isPath:
				value = " -r"
			case f.choices != nil:
				value = " -x -a '" + strings.Join(f.choices, " ") + "'"
			case f.value != "":
				value = " -x"
			}
			fmt.Fprintf(&b, "%s -l %s%s -d '%s'\n", start, f.name, value, fishEscapes.Replace(f.usage))
		}
	}
	return b.String()
}
