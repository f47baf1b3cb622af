package cli

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/tdefs/tdefs/internal/failure"
)

// usageError reports a wrong flag or argument, and points to the command's help.
func usageError(c *cli.Context, format string, args ...any) error {
	return failure.New(failure.Usage, format, args...).WithHint("see '%s --help'", c.Command.HelpName)
}

func onUsageError(c *cli.Context, err error, _ bool) error {
	if name, ok := strings.CutPrefix(err.Error(), "flag provided but not defined: -"); ok {
		return usageError(c, "unknown flag --%s", name)
	}
	return usageError(c, "%w", err)
}

// missingCommand is the action of a command that only groups others.
func missingCommand(c *cli.Context) error {
	var names []string
	for _, command := range c.Command.VisibleCommands() {
		names = append(names, command.Name)
	}
	if c.NArg() == 0 {
		return usageError(c, "missing command: one of %s", strings.Join(names, ", "))
	}
	return usageError(c, "unknown command %q: expected one of %s", c.Args().First(), strings.Join(names, ", "))
}

// arguments returns the command's arguments, which must be exactly the named
// ones, none of them empty.
func arguments(c *cli.Context, names ...string) ([]string, error) {
	return checkArguments(c, c.Args().Slice(), names)
}

func checkArguments(c *cli.Context, args, names []string) ([]string, error) {
	if len(args) < len(names) {
		return nil, usageError(c, "missing %s", strings.Join(names[len(args):], " and "))
	}
	if len(args) > len(names) {
		return nil, usageError(c, "unexpected argument %q", args[len(names)])
	}
	// An empty path is usually an unset shell variable, and would mean the
	// working directory.
	if i := slices.Index(args, ""); i >= 0 {
		return nil, usageError(c, "%s is empty", names[i])
	}
	return args, nil
}

// flagsFirst moves a command's flags in front of its arguments, because the
// library stops looking for flags at the first argument.
func flagsFirst(app *cli.App, args []string) ([]string, error) {
	command, n := &cli.Command{Subcommands: app.Commands}, 1
	for ; len(command.Subcommands) > 0; n++ {
		if n >= len(args) || command.Command(args[n]) == nil {
			return args, nil
		}
		command = command.Command(args[n])
	}
	flags, operands := slices.Clone(args[:n]), []string{"--"}
	for i := n; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--":
			// A command whose usage shows "--" needs to know where it stood.
			if !slices.Contains(strings.Fields(command.ArgsUsage), "--") {
				i++
			}
			return slices.Concat(flags, operands, args[i:]), nil
		case arg == "-h" || arg == "--help":
			// With arguments, the library would look for help on them.
			return append(flags[:n], "--help"), nil
		case len(arg) < 2 || arg[0] != '-':
			operands = append(operands, arg)
		case !takesValue(command, strings.TrimLeft(arg, "-")):
			flags = append(flags, arg)
		case i+1 == len(args):
			return nil, failure.New(failure.Usage, "%s needs a value", arg).
				WithHint("see 'tdefs %s --help'", strings.Join(args[1:n], " "))
		default:
			flags = append(flags, arg, args[i+1])
			i++
		}
	}
	return slices.Concat(flags, operands), nil
}

func takesValue(command *cli.Command, name string) bool {
	for _, flag := range command.Flags {
		if f, ok := flag.(cli.DocGenerationFlag); ok && slices.Contains(f.Names(), name) {
			return f.TakesValue()
		}
	}
	return false
}
