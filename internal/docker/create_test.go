package docker_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

type opts = map[string]string

func TestOptions(t *testing.T) {
	p := runningPlugin(t)
	tenant := p.keyDir + "/tenant.key"
	testenv.Run(t, "cp", testenv.NewKeyFile(t), tenant)
	chosen := opts{"Cipher": "AES-128-XTS", "owner": "999:998", "key": "tenant\r\n"}
	p.do("Create", request{Name: "db", Opts: chosen})
	p.do("Create", request{Name: "db", Opts: chosen})
	p.refuses("already exists", "Create", request{Name: "db", Opts: opts{"cipher": "aes-256-xts"}})
	p.refuses("already exists", "Create", request{Name: "db", Opts: opts{"key": "other"}})
	equal(t, "the cipher", p.status("db")["cipher"], "aes-128-xts")
	equal(t, "the key", p.status("db")["key"], "tenant")
	equal(t, "check's exit code with the default key", testenv.TryTdefs(t, "check", "--key-file", p.keyFile, p.store("db")).Code, 3)
	testenv.Tdefs(t, "check", "--key-file", tenant, p.store("db"))

	p.kill()
	p.startWith("--key-dir", p.keyDir)
	var st syscall.Stat_t
	testenv.Must(t, syscall.Stat(p.mount("db", "a"), &st))
	equal(t, "the owner", fmt.Sprint(st.Uid, st.Gid), "999 998")
	p.unmount("db", "a")

	testenv.Must(t, os.WriteFile(p.store("db")+"/docker-key", []byte("../keys/tenant\n"), 0o600))
	p.refuses("not a path", "Mount", request{Name: "db", ID: "a"})

	p.do("Create", request{Name: "ctr", Opts: opts{"cipher": "aes-256-ctr", "allow-keystream-reuse": "true", "key": "tenant"}})
	if !strings.Contains(p.status("ctr")["warning"], "keystream") {
		t.Errorf("no warning in %v", p.status("ctr"))
	}
}

func TestBadOptionsChangeNothing(t *testing.T) {
	p := runningPlugin(t)
	key := strings.Repeat("c0ffee42", 8)
	p.unchangedBy(func() {
		for _, c := range []struct {
			given  opts
			reason string
		}{
			{opts{"passphrase": key}, "allow-keystream-reuse, cipher, key, owner"},
			{opts{"key-file": p.keyFile}, "unknown option"},
			{opts{"key-command": "true"}, "unknown option"},
			{opts{"key": key}, "looks like a key"},
			{opts{"key": p.keyFile}, "not a path"},
			{opts{"key": "../tenant"}, "not a path"},
			{opts{"key": ""}, "name of a key"},
			{opts{"key": "absent"}, `no key named "absent"`},
			{opts{"cipher": "rot13"}, "aes-256-xts"},
			{opts{"cipher": "aes-128-ctr"}, "allow-keystream-reuse=true"},
			{opts{"cipher": "aes-128-ctr", "allow-keystream-reuse": "false"}, "allow-keystream-reuse=true"},
			{opts{"allow-keystream-reuse": "perhaps"}, "true or false"},
			{opts{"cipher": "aes-128-xts", "CIPHER": "aes-256-xts"}, "twice"},
			{opts{"owner": "no-such-user"}, "no-such-user"},
			{opts{"owner": strings.Repeat("9", 129)}, "limit of 128"},
		} {
			if message := p.refuses(c.reason, "Create", request{Name: "db", Opts: c.given}); strings.Contains(message, key) {
				t.Errorf("the error repeats a secret: %s", message)
			}
		}
	})
	equal(t, "files that hold the secret", len(testenv.FindMarker(t, p.dir, key)), 0)
}

func TestWithoutTheKey(t *testing.T) {
	p := runningPlugin(t)
	p.create("db")
	p.kill()
	for reason, flags := range map[string][]string{
		"no default secret": nil,
		"absent.key":        {"--key-file", p.dir + "/absent.key"},
		"exit status 7":     {"--key-command", "exit 7"},
	} {
		p.startWith(flags...)
		p.unchangedBy(func() {
			p.refuses(reason, "Create", request{Name: "new"})
			p.refuses("--key-dir", "Create", request{Name: "new", Opts: opts{"key": "tenant"}})
			p.refuses(reason, "Mount", request{Name: "db", ID: "a"})
			equal(t, "the state", p.status("db")["state"], "unmounted")
			equal(t, "the list", fmt.Sprint(p.names()), "[db]")
		})
		p.kill()
	}

	// The file is read for each call, so the right key needs no restart.
	late := testenv.NewKeyFile(t)
	p.startWith("--key-file", late)
	p.refuses("wrong", "Mount", request{Name: "db", ID: "a"})
	testenv.Run(t, "cp", p.keyFile, late)
	writeRow(t, p.mount("db", "a"))
	p.unmount("db", "a")
}

func TestAStoreFromInitIsAVolume(t *testing.T) {
	p := newPlugin(t)
	passphrase := p.dir + "/passphrase"
	testenv.Must(t, os.WriteFile(passphrase, []byte("correct horse battery staple\n"), 0o600))
	p.startWith("--passphrase-file", passphrase)
	testenv.Tdefs(t, "init", "--passphrase-file", passphrase, p.store("db"))
	equal(t, "the list", fmt.Sprint(p.names()), "[db]")
	writeRow(t, p.mount("db", "a"))
	p.unmount("db", "a")
}

func TestASlowKeyHoldsUpNoOtherCall(t *testing.T) {
	p := runningPlugin(t)
	p.create("slow")
	p.kill()
	testenv.Run(t, "cp", p.keyFile, p.keyDir+"/quick.key")
	p.startWith("--key-dir", p.keyDir, "--key-timeout", "10m", "--key-command",
		fmt.Sprintf("touch %s/asked; while [ -e %[1]s/asked ]; do sleep 0.05; done; cat %s", p.dir, p.keyFile))
	mounted := make(chan answer, 1)
	go func() { mounted <- p.try("Mount", request{Name: "slow", ID: "a"}) }()
	testenv.Eventually(t, "the key command", func() bool { _, err := os.Stat(p.dir + "/asked"); return err == nil })

	equal(t, "the state", p.status("slow")["state"], "unmounted")
	p.do("Create", request{Name: "quick", Opts: opts{"key": "quick"}})
	writeRow(t, p.mount("quick", "a"))
	p.unmount("quick", "a")

	testenv.Must(t, os.Remove(p.dir+"/asked"))
	equal(t, "the slow Mount's error", (<-mounted).Err, "")
	p.unmount("slow", "a")
}
