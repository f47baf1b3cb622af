package packaging

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

var sharedFiles = []string{
	"/usr/bin/tdefs", "/usr/bin/tdefs-archive-wal", "/usr/bin/tdefs-basebackup", "/usr/bin/tdefs-watch-postgres",
	"/usr/lib/tdefs/libtdefs.so", "/etc/needrestart/conf.d/tdefs.conf",
	"/usr/lib/systemd/system/tdefs@.service", "/usr/lib/systemd/system/tdefs-docker-plugin.service",
	"/usr/share/tdefs/postgresql-drop-in.conf", "/usr/share/tdefs/example.conf", "/usr/share/tdefs/tdefs.rules.yml",
	"/usr/share/man/man1/tdefs.1.gz", "/usr/share/doc/tdefs/docs/production.md",
	"/usr/share/bash-completion/completions/tdefs", "/usr/share/fish/vendor_completions.d/tdefs.fish",
}

func TestPackages(t *testing.T) {
	testenv.NeedProgram(t, "dpkg-deb")
	testenv.NeedProgram(t, "rpmbuild")
	out := filepath.Join(testenv.TempDir(t), "a folder")
	// Not testenv.Run, whose timeout is too short for two cold builds on a busy machine.
	if output, err := exec.Command(testenv.Source(t, "scripts/package.sh"), "--version", "v1.2.3", "--out", out).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	testenv.Run(t, "env", "--chdir", out, "sha256sum", "--check", "SHA256SUMS")

	for _, arch := range []struct {
		name, rpm string
		machine   elf.Machine
	}{{"amd64", "x86_64", elf.EM_X86_64}, {"arm64", "aarch64", elf.EM_AARCH64}} {
		binary := filepath.Join(out, "tdefs-1.2.3-linux-"+arch.name)
		program, err := elf.Open(binary)
		testenv.Must(t, err)
		if program.Machine != arch.machine || program.Section(".interp") != nil {
			t.Errorf("%s is not a static program for %s", binary, arch.machine)
		}
		testenv.Must(t, program.Close())

		deb, tree := filepath.Join(out, "tdefs_1.2.3_"+arch.name+".deb"), t.TempDir()
		testenv.Run(t, "dpkg-deb", "--extract", deb, tree)
		testenv.Run(t, "cmp", binary, tree+"/usr/bin/tdefs")
		library, err := elf.Open(tree + "/usr/lib/tdefs/libtdefs.so")
		testenv.Must(t, err)
		if library.Machine != arch.machine {
			t.Errorf("the library in %s is for %s", deb, library.Machine)
		}
		testenv.Must(t, library.Close())
		expectFiles(t, deb, testenv.Run(t, "find", tree, "-printf", `/%P\n`), "/usr/share/zsh/vendor-completions/_tdefs")

		rpm := filepath.Join(out, "tdefs-1.2.3-1."+arch.rpm+".rpm")
		query := []string{"--dbpath", t.TempDir(), "--query", "--package", rpm}
		expectFiles(t, rpm, testenv.Run(t, "rpm", append(query, "--list")...), "/usr/share/zsh/site-functions/_tdefs")
		if sum := testenv.Run(t, "sha256sum", binary)[:64]; !strings.Contains(testenv.Run(t, "rpm", append(query, "--dump")...), sum+" 0100755 root root") {
			t.Errorf("%s does not install %s as it is", rpm, binary)
		}
	}

	t.Run("install, upgrade and remove the deb", func(t *testing.T) {
		testenv.NeedPostgres(t, 15)
		testenv.NeedProgram(t, "systemd-analyze")
		testenv.NeedProgram(t, "man")
		dir := testenv.TempDir(t)
		testenv.Run(t, "cp", filepath.Join(out, "tdefs_1.2.3_"+runtime.GOARCH+".deb"), filepath.Join(dir, "tdefs.deb"))
		script, err := os.ReadFile("testdata/install.sh")
		testenv.Must(t, err)

		r := inSandbox(t, dir, "exec 2>&1\n"+string(script))
		t.Log(r.Output())
		if r.Code != 0 {
			t.Errorf("exit code %d", r.Code)
		}
	})
}

func expectFiles(t *testing.T, name, list, zsh string) {
	t.Helper()
	for _, file := range slices.Concat(sharedFiles, []string{zsh}) {
		if !slices.Contains(strings.Fields(list), file) {
			t.Errorf("%s lacks %s", name, file)
		}
	}
}

func TestAPlainBuildPrintsTheRelease(t *testing.T) {
	if got := testenv.Tdefs(t, "--version"); got != "tdefs version 0.2.0\n" {
		t.Errorf("got %q", got)
	}
}

func TestPackageScriptRefusesBadArguments(t *testing.T) {
	for want, args := range map[string][]string{
		"a version starts with a digit": {"--version", "1/2"},
		"unknown architecture":          {"--arch", "vax"},
		"unknown format":                {"--format", "zip"},
		"--out needs a value":           {"--out"},
		"unknown argument":              {"1.2.3"},
	} {
		if r := testenv.Try(t, testenv.Source(t, "scripts/package.sh"), args...); r.Code != 2 || !strings.Contains(r.Stderr, want) {
			t.Errorf("%q: exit code %d, want 2 and %q in:\n%s", args, r.Code, want, r.Output())
		}
	}
}

func TestGoInstallFromAClone(t *testing.T) {
	testenv.NeedProgram(t, "git")
	testenv.NeedRoot(t)
	dir := testenv.TempDir(t)
	// The repository is made from the files, so that the checkout need not be one.
	install := exec.Command("bash", "-euo", "pipefail", "-c", `
		mkdir origin
		tar -C "$0" --anchored --exclude=./.git --exclude=./.cache --exclude=./dist -c . | tar -C origin --no-same-owner -x
		git -C origin init --quiet
		git -C origin add --all
		git -C origin -c user.name=Test -c user.email=test@example.invalid commit --quiet --message Release
		git -C origin tag v0.9.0
		git clone --quiet "file://$PWD/origin" clone
		GOBIN=$PWD/bin go -C clone install -buildvcs=true .
		rm -rf origin clone`, testenv.Source(t, "."))
	install.Dir = dir
	install.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GIT_") }),
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_SYSTEM=/dev/null")
	testenv.RunCommand(t, install)
	binary := filepath.Join(dir, "bin", "tdefs")
	if version := testenv.Run(t, binary, "--version"); !strings.Contains(version, "0.9.0") {
		t.Errorf("got %q, want the tag's version", version)
	}

	v := testenv.OpenVolume(t, filepath.Join(dir, "store"), testenv.NewKeyFile(t))
	v.Binary = binary
	testenv.Run(t, binary, "init", "--key-file", v.KeyFile, "--owner", "postgres", v.Store)
	v.Mount()
	pg := testenv.Postgres(t, 15, v.Path("pg"))
	testenv.Must(t, pg.Init("--no-sync", "--wal-segsize=1"))
	testenv.Must(t, pg.Start())
	if got := testenv.SQL(t, pg, "CREATE TABLE t AS SELECT 'a-secret-row'; TABLE t"); got != "a-secret-row" {
		t.Errorf("read back %q", got)
	}
	testenv.Must(t, pg.Stop())
	v.Unmount()
	if found := testenv.FindMarker(t, v.Store, "a-secret-row"); len(found) > 0 {
		t.Errorf("the row is in the clear in %q", found)
	}
}
