package audit

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// maxConfigFiles bounds the includes that are followed.
const maxConfigFiles = 100

var (
	configLine = regexp.MustCompile(`(?im)^[ \t#]*(archive_command|restore_command|include(?:_if_exists|_dir)?)[ \t]*=?[ \t]*'((?:[^'\\\n]|''|\\.)*)'`)
	// unquoteSetting undoes the escapes that a path may need.
	unquoteSetting = strings.NewReplacer(`''`, `'`, `\'`, `'`, `\\`, `\`)
)

// configuredCommands returns every archive_command and restore_command in the
// text of the configuration and of its backup copies. The server knows only the
// one that is in force.
func (a *auditor) configuredCommands() (scripts []string) {
	isConfig := func(name string) bool {
		return strings.HasPrefix(name, "postgresql") && strings.Contains(name, ".conf")
	}
	files := filesIn(a.Dir, isConfig)
	if a.ConfigFile != "" {
		files = append(append(files, a.ConfigFile), filesIn(filepath.Dir(a.ConfigFile), isConfig)...)
	}
	for i := 0; i < min(len(files), maxConfigFiles); i++ {
		if slices.Contains(files[:i], files[i]) {
			continue
		}
		text, _ := readUpTo(files[i], maxConfigSize) // what the server cannot read is reported with the settings
		for _, match := range configLine.FindAllStringSubmatch(text, -1) {
			name, value := strings.ToLower(match[1]), unquoteSetting.Replace(match[2])
			if strings.HasSuffix(name, "_command") {
				scripts = append(scripts, value)
				continue
			}
			if !filepath.IsAbs(value) {
				value = filepath.Join(filepath.Dir(files[i]), value)
			}
			if name == "include_dir" {
				files = append(files, filesIn(value, func(name string) bool { return strings.Contains(name, ".conf") })...)
			} else {
				files = append(files, value)
			}
		}
	}
	return scripts
}

func filesIn(dir string, wanted func(name string) bool) (paths []string) {
	for _, entry := range firstEntries(dir) {
		if wanted(entry.Name()) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}
