package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/cli"
	"github.com/tdefs/tdefs/internal/dev/testenv"
)

func generated(t *testing.T, name string) string {
	dir := t.TempDir()
	testenv.Must(t, generate(dir, "1.2.3"))
	return filepath.Join(dir, name)
}

func TestManPageShowsEveryCommandAndFlag(t *testing.T) {
	man := exec.Command(testenv.NeedProgram(t, "man"), "--warnings", "--local-file", generated(t, "tdefs.1"))
	man.Env = []string{"PATH=/usr/bin:/bin", "LC_ALL=C.UTF-8", "MANWIDTH=200"}
	r := testenv.TryCommand(t, man)
	if r.Code != 0 || r.Stderr != "" {
		t.Fatalf("exit code %d:\n%s", r.Code, r.Stderr)
	}
	page := strings.Join(strings.Fields(r.Stdout), " ")
	for _, c := range describe(cli.App())[1:] {
		wanted := []string{c.path + " " + c.arguments, c.description}
		for _, f := range c.flags[:len(c.flags)-1] { // the last is --help
			wanted = append(wanted, "--"+f.name+" "+f.value+" "+f.usage)
		}
		for _, text := range wanted {
			if !strings.Contains(page, strings.Join(strings.Fields(text), " ")) {
				t.Errorf("the page lacks %q", text)
			}
		}
	}
}

// Each script loads the completion in $1, and prints what it offers for the
// line in $2, one word a line.
var drivers = map[string]string{
	"bash": `
		source "$1"
		read -ra COMP_WORDS <<<"$2"
		[[ $2 == *' ' ]] && COMP_WORDS+=('')
		COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
		_tdefs
		printf '%s\n' "${COMPREPLY[@]}"`,
	"fish": `
		source $argv[1]
		complete --do-complete $argv[2] | cut -f 1`,
	// zsh completes only at a terminal, so it runs another zsh on one, in which
	// Tab inserts all the matches and saves the line.
	"zsh": `
		dir=${1:h}
		cp $1 $dir/_tdefs
		print -r "
			fpath=(${(q)dir} \$fpath)
			autoload compinit && compinit -u -D
			zstyle ':completion:*' completer _all_matches _complete
			zstyle ':completion:*' insert true
			save() { zle complete-word; print -rl -- \${(z)BUFFER} >${(q)dir}/line; BUFFER=exit; zle accept-line }
			zle -N save && bindkey '^I' save
			print loaded" >$dir/.zshrc
		zmodload zsh/zpty
		zpty shell "ZDOTDIR=${(q)dir} TERM=xterm zsh -d -i"
		zpty -r shell output '*loaded*'
		zpty -w -n shell "$2"$'\t'
		zpty -r shell >/dev/null
		cat $dir/line`,
}

func TestCompletion(t *testing.T) {
	for shell, driver := range drivers {
		t.Run(shell, func(t *testing.T) {
			program := testenv.NeedProgram(t, shell)
			for line, c := range map[string]struct{ want, not string }{
				"tdefs ":                    {"audit", "list"},
				"tdefs key ":                {"list", "audit"},
				"tdefs key add --":          {"--new-key-file", "--config-file"},
				"tdefs audit --json --c":    {"--config-file", "--cipher"},
				"tdefs init --cipher aes-1": {"aes-128-xts", "aes-256-xts"},
			} {
				file := generated(t, "tdefs."+shell)
				args := []string{"-c", driver, shell, file, line}
				if shell == "fish" {
					// fish has no $0, and completes only programs that exist.
					args = []string{"--no-config", "-c", "function tdefs; end;" + driver, file, line}
				}
				cmd := exec.Command(program, args...)
				cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + filepath.Dir(file), "LC_ALL=C.UTF-8"}
				got := strings.Fields(strings.ReplaceAll(testenv.RunCommand(t, cmd), "=", " "))
				if !slices.Contains(got, c.want) || slices.Contains(got, c.not) {
					t.Errorf("%q offers %q; want %s and not %s", line, got, c.want, c.not)
				}
			}
		})
	}
}
