package main

import (
	"io"
	"strings"
	"testing"
	"time"
)

func mustParse(t *testing.T, args ...string) *options {
	t.Helper()
	o, err := parseOptions(args, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func TestWhoRunsWhere(t *testing.T) {
	const core = "plain control tdefs-direct tdefs gocryptfs"
	for args, want := range map[string]string{
		"-rows pg-rw-fits-8":                         "plain control tdefs-direct tdefs tdefs-aes-128-xts tdefs-aes-256-ctr tdefs-aes-128-ctr tdefs-direct-aes-128-xts gocryptfs plain-loop fscrypt",
		"-rows PG-SORT":                              core,
		"-profile quick":                             core,
		"-rows pg-sort -contenders fscrypt,plain*":   "plain plain-loop fscrypt",
		"-rows import -extra new=/bin/sh":            "cp tdefs new",
		"-contenders tdefs -extra new=/bin/sh":       "tdefs new",
		"-profile large -scale 2 -slice 1s -dir /no": core,
	} {
		o := mustParse(t, strings.Fields(args)...)
		var names []string
		for _, c := range o.rows[0].entrants(o.contenders) {
			names = append(names, c.name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
}

func TestProfiles(t *testing.T) {
	if o := mustParse(t, "-profile", "quick"); len(o.rows) != 5 {
		t.Errorf("quick has %d rows", len(o.rows))
	}
	large := mustParse(t, "-profile", "large")
	if len(large.rows) != 2 || large.Scale != 1000 || large.Slice*time.Duration(large.Rounds) != time.Hour {
		t.Errorf("large has %d rows and %+v", len(large.rows), large.sizes)
	}
	if o := mustParse(t); len(o.rows)+len(large.rows) != len(allRows()) {
		t.Errorf("the default has %d of %d rows", len(o.rows), len(allRows()))
	}
}

func TestBadOptions(t *testing.T) {
	for args, want := range map[string]string{
		"-rows nothing":        `no row matches "nothing"`,
		"-contenders [":        `no contender matches "["`,
		"-profile huge":        "unknown profile",
		"-rounds -1":           "must be positive",
		"-effort NaN":          "must be positive",
		"-budget -1s":          "must be positive",
		"-disk zfs":            "choose ext4 or xfs",
		"-file-mib 6":          "multiple of 4",
		"-extra /bin/sh":       "want NAME=PATH",
		"-extra plain=/bin/sh": "is taken",
		"-extra a=/no/such":    "no such file",
		"quick":                "unexpected argument",
	} {
		if _, err := parseOptions(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", args, err, want)
		}
	}
}

func TestRoundsFitTheBudget(t *testing.T) {
	for _, c := range []struct {
		sizes  sizes
		budget time.Duration
		want   int
	}{
		{sizes{Effort: 1}, 21 * time.Second, 5},
		{sizes{Effort: 2}, 21 * time.Second, 10},
		{sizes{Effort: 1}, time.Second, minRounds},
		{sizes{Effort: 1}, 0, 1},
		{sizes{Effort: 1, Budget: 41 * time.Second}, time.Second, 10},
		{sizes{Effort: 1, Rounds: 7}, time.Second, 7},
	} {
		done := 0
		for c.sizes.another(row{budget: c.budget}, done, time.Duration(done)*4*time.Second) {
			done++
		}
		if done != c.want {
			t.Errorf("%+v: %d rounds", c, done)
		}
	}
}
