package packaging

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// systemctl stands in for systemd in the sandbox, where none runs. It does what
// the installed unit files say, as far as starting and stopping one goes.
func systemctl(verb string, names []string) error {
	if verb == "daemon-reload" {
		return nil
	}
	u, err := loadUnit(names[0])
	switch {
	case err != nil:
		return err
	case verb == "start" && len(names) == 1:
		return u.start()
	case verb == "stop" && len(names) == 1 && u.settings["ExecStop"] != nil:
		return u.command("ExecStop").Run()
	}
	return fmt.Errorf("the stand-in cannot %s %q", verb, names)
}

type unit struct {
	name        string
	credentials string              // the directory, which is %d
	settings    map[string][]string // with the specifiers expanded
	environment map[string]string
}

func loadUnit(name string) (*unit, error) {
	name = strings.TrimSuffix(name, ".service")
	template, instance, _ := strings.Cut(name, "@")
	u := &unit{name, "/run/credentials/" + name + ".service", map[string][]string{}, map[string]string{}}
	specifiers := strings.NewReplacer("%i", instance, "%I", strings.ReplaceAll(instance, "-", "/"), "%d", u.credentials)
	dropIns, err := filepath.Glob("/etc/systemd/system/" + name + ".service.d/*.conf")
	if err != nil {
		return nil, err
	}
	for _, file := range append([]string{"/lib/systemd/system/" + template + "@.service"}, dropIns...) {
		err = errors.Join(err, readAssignments(file, func(key, value string) {
			u.settings[key] = append(u.settings[key], specifiers.Replace(value))
		}))
	}
	for _, assignment := range u.settings["Environment"] {
		key, value, _ := strings.Cut(assignment, "=")
		u.environment[key] = value
	}
	for _, file := range u.settings["EnvironmentFile"] {
		err = errors.Join(err, readAssignments(file, func(key, value string) { u.environment[key] = value }))
	}
	return u, err
}

func readAssignments(file string, assign func(key, value string)) error {
	text, err := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if key, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok && !strings.HasPrefix(key, "#") {
			assign(key, value)
		}
	}
	return err
}

// command expands a command line as systemd does: ${X} to one word, $X to many.
func (u *unit) command(setting string) *exec.Cmd {
	var args []string
	for word := range strings.FieldsSeq(strings.TrimPrefix(u.settings[setting][0], "-")) {
		expanded := os.Expand(word, func(name string) string { return u.environment[name] })
		if strings.HasPrefix(word, "${") {
			args = append(args, expanded)
		} else {
			args = append(args, strings.Fields(expanded)...)
		}
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", os.Stderr, os.Stderr
	return cmd
}

func (u *unit) start() error {
	for _, name := range slices.Concat(u.settings["BindsTo"], u.settings["Wants"]) {
		if !slices.Contains(u.settings["After"], name) {
			return fmt.Errorf("%s would not wait for %s", u.name, name)
		}
		if err := systemctl("start", []string{name}); err != nil {
			return err
		}
	}
	for _, dir := range u.settings["AssertPathIsMountPoint"] {
		if err := exec.Command("mountpoint", "--quiet", dir).Run(); err != nil {
			return fmt.Errorf("%s is not a mount point: %w", dir, err)
		}
	}
	if u.settings["Type"][0] == "notify" {
		return u.startDaemon()
	}
	return u.command("ExecStart").Run()
}

// startDaemon starts a unit of Type=notify unless it runs, and leaves its
// process id in /run/NAME.pid.
func (u *unit) startDaemon() error {
	pidFile := "/run/" + u.name + ".pid"
	if pid, err := os.ReadFile(pidFile); err == nil {
		if _, err := os.Stat("/proc/" + string(pid)); err == nil {
			return nil
		}
	}
	if err := os.MkdirAll(u.credentials, 0o700); err != nil {
		return err
	}
	for _, id := range u.settings["LoadCredentialEncrypted"] {
		secret, err := exec.Command("systemd-creds", "decrypt", "/etc/credstore.encrypted/"+id, "-").Output()
		if err != nil {
			return fmt.Errorf("cannot decrypt the credential %s: %w", id, err)
		}
		if err := os.WriteFile(filepath.Join(u.credentials, id), secret, 0o400); err != nil {
			return err
		}
	}
	address := "@notify-" + u.name
	socket, err := net.ListenPacket("unixgram", address)
	if err != nil {
		return err
	}
	cmd := u.command("ExecStart")
	cmd.Env = []string{"NOTIFY_SOCKET=" + address, "CREDENTIALS_DIRECTORY=" + u.credentials}
	if err := errors.Join(cmd.Start(), socket.SetReadDeadline(time.Now().Add(2*time.Minute))); err != nil {
		return err
	}
	message := make([]byte, 4096)
	for n := 0; !slices.Contains(strings.Fields(string(message[:n])), "READY=1"); {
		if n, _, err = socket.ReadFrom(message); err != nil {
			return fmt.Errorf("%s never became ready: %w", u.name, err)
		}
	}
	return os.WriteFile(pidFile, []byte(strconv.Itoa(cmd.Process.Pid)), 0o644)
}
