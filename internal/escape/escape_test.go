package escape

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
)

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		"a\nb\x1b[2J\x7f\u009b":      `a\nb\x1b[2J\x7f\u009b`,
		"a\u202eb\u2066c\u061c":      `a\u202eb\u2066c\u061c`,
		"\u200b\ufeff\u2028\u3164":   `\u200b\ufeff\u2028\u3164`,
		"\U000e0041\xff":             `\U000e0041\xff`,
		`déjà "vu" 表 שלום \ � 🐘 'x'`: `déjà "vu" 表 שלום \ � 🐘 'x'`,
	} {
		if got := Text(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestJSONKeepsEveryCharacter(t *testing.T) {
	var all, out strings.Builder
	for r := range unicode.MaxRune + 1 {
		all.WriteRune(r)
	}
	encoder := json.NewEncoder(JSON(&out))
	encoder.SetIndent("", "\t")
	if err := encoder.Encode([]string{all.String()}); err != nil {
		t.Fatal(err)
	}
	var back []string
	if err := json.Unmarshal([]byte(out.String()), &back); err != nil || back[0] != all.String() {
		t.Errorf("the text decodes to another: %v", err)
	}
	if line := strings.Trim(out.String(), "[]\n\t"); Text(line) != line {
		t.Error("a misleading character was left raw")
	}
}
