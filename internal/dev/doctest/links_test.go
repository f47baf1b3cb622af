// Package doctest checks the manual. It only reads the checkout.
package doctest

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/tdefs/tdefs/internal/dev/testenv"
)

var (
	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	link        = regexp.MustCompile(`\]\(([^):]+)\)`) // a colon marks an outside address
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
	mention     = regexp.MustCompile(`\bdocs/[a-z-]+\.md(#[\w-]+)?`)
)

// anchors returns the anchors that GitHub gives to a page's headings.
func anchors(page []byte) (all []string) {
	for _, m := range heading.FindAllSubmatch(codeBlock.ReplaceAll(page, nil), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(string(m[1])), "")
		all = append(all, strings.ReplaceAll(words, " ", "-"))
	}
	return all
}

func resolves(tree fs.FS, target string) bool {
	name, anchor, hasAnchor := strings.Cut(target, "#")
	if !hasAnchor {
		_, err := fs.Stat(tree, name)
		return err == nil
	}
	page, err := fs.ReadFile(tree, name)
	return err == nil && slices.Contains(anchors(page), anchor)
}

// targets returns, from the top of the tree, what a page links to, or the
// pages that any other file mentions.
func targets(name string, text []byte) (all []string) {
	if path.Ext(name) != ".md" {
		return mention.FindAllString(string(text), -1)
	}
	for _, m := range link.FindAllSubmatch(codeBlock.ReplaceAll(text, nil), -1) {
		if target := string(m[1]); strings.HasPrefix(target, "#") {
			all = append(all, name+target)
		} else {
			all = append(all, path.Join(path.Dir(name), target))
		}
	}
	return all
}

func brokenLinks(t *testing.T, tree fs.FS) (broken []string) {
	t.Helper()
	testenv.Must(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if slices.Contains([]string{".git", ".cache", "dist"}, name) && entry.IsDir() {
			return fs.SkipDir
		}
		if err != nil || !entry.Type().IsRegular() || name == "tdefs" {
			return err
		}
		text, err := fs.ReadFile(tree, name)
		for _, target := range targets(name, text) {
			if !resolves(tree, target) {
				broken = append(broken, name+" -> "+target)
			}
		}
		return err
	}))
	return broken
}

func TestEveryLinkResolves(t *testing.T) {
	for _, link := range brokenLinks(t, os.DirFS(testenv.Source(t, "."))) {
		t.Errorf("broken link: %s", link)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	got := brokenLinks(t, fstest.MapFS{
		"a/one.md": {Data: []byte("# `key` prune\n[ok](#key-prune) [ok](../two.md#x) [out](https://example.com) [page](no.md) [code](../two.md#y)")},
		"two.md":   {Data: []byte("## X\n```\n# y\n```\n")},
		"x.go":     {Data: []byte("// See docs" + "/gone.md.")},
	})
	want := []string{"a/one.md -> a/no.md", "a/one.md -> two.md#y", "x.go -> docs" + "/gone.md"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	tree := os.DirFS(testenv.Source(t, "."))
	readme, err := fs.ReadFile(tree, "README.md")
	testenv.Must(t, err)
	pages, err := fs.Glob(tree, "docs/*.md")
	testenv.Must(t, err)
	for _, page := range pages {
		if !slices.Contains(targets("README.md", readme), page) {
			t.Errorf("README.md does not link to %s", page)
		}
	}
}
