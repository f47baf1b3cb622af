package cli

import (
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/failure"
)

// idleMountOptions need nothing from tdefs: they are for mount(8), or ask for
// what is so anyway. mount.fuse adds dev and suid unasked, and they are not
// granted. Access times follow the store's file system.
var idleMountOptions = []string{
	"", "defaults", "rw", "auto", "noauto", "nofail", "_netdev", "user", "users", "nouser", "owner", "group", "comment",
	"dev", "nodev", "suid", "nosuid", "exec", "async", "default_permissions",
	"atime", "noatime", "relatime", "nodiratime",
}

// fromMountHelper turns "tdefs STORE MOUNTPOINT -o OPTIONS", which is how
// mount(8) starts a file system of type fuse.tdefs, into a mount command. Each
// of that command's flags is an option. Other arguments pass unchanged.
func fromMountHelper(app *cli.App, args []string) ([]string, error) {
	if len(args) != 5 || args[3] != "-o" || app.Command(args[1]) != nil {
		return args, nil
	}
	mount, flags := app.Command("mount"), []string{args[0], "mount"}
	var known []string
	for _, flag := range mount.Flags {
		// In the foreground, mount(8) would never return.
		if name := flag.Names()[0]; name != "foreground" {
			known = append(known, name)
		}
	}
	for _, option := range splitMountOptions(args[4]) {
		name, value, hasValue := strings.Cut(option, "=")
		flag := strings.ReplaceAll(name, "_", "-")
		switch {
		case slices.Contains(idleMountOptions, name), strings.HasPrefix(strings.ToLower(name), "x-"):
		case name == "allow_other" && os.Geteuid() == 0:
		case name == "ro":
			flags = append(flags, "--read-only")
		case name == "noexec":
			return nil, failure.New(failure.Usage, "the mount option noexec is not supported").
				WithHint("'user' and 'users' imply it; put 'exec' after them")
		case !slices.Contains(known, flag):
			return nil, failure.New(failure.Usage, "unknown mount option %q", name).
				WithHint("tdefs takes ro, %s", strings.Join(known, ", "))
		case hasValue:
			flags = append(flags, "--"+flag+"="+value)
		case takesValue(mount, flag):
			return nil, failure.New(failure.Usage, "the mount option %s needs a value", name)
		default:
			flags = append(flags, "--"+flag)
		}
	}
	return append(flags, "--", args[1], args[2]), nil
}

// splitMountOptions splits at commas outside double quotes, and drops the quotes.
func splitMountOptions(text string) []string {
	var options []string
	var option []byte
	quoted := false
	for _, c := range []byte(text) {
		switch {
		case c == '"':
			quoted = !quoted
		case c == ',' && !quoted:
			options, option = append(options, string(option)), nil
		default:
			option = append(option, c)
		}
	}
	return append(options, string(option))
}
