package blockcipher

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestAlgorithms(t *testing.T) {
	for _, want := range []struct {
		stored  uint8
		name    string
		keySize int
		reuses  bool
	}{
		{1, "aes-256-xts", 64, false},
		{2, "aes-128-xts", 32, false},
		{3, "aes-256-ctr", 32, true},
		{4, "aes-128-ctr", 16, true},
	} {
		a := Algorithm(want.stored)
		if a.String() != want.name || a.KeySize() != want.keySize || a.ReusesKeystream() != want.reuses {
			t.Errorf("%d is %v with key size %d and reuse %v", want.stored, a, a.KeySize(), a.ReusesKeystream())
		}
		if got, err := Parse(strings.ToUpper(want.name) + "\r\n"); got != a || err != nil {
			t.Errorf("Parse(%q) = %v, %v", want.name, got, err)
		}
		var back Algorithm
		text, err := json.Marshal(a)
		if err != nil || string(text) != `"`+want.name+`"` || json.Unmarshal(text, &back) != nil || back != a {
			t.Errorf("%v went through JSON as %s (%v) and came back as %v", a, text, err, back)
		}
	}
}

func TestUnknownAlgorithm(t *testing.T) {
	var a Algorithm
	if err := a.UnmarshalText([]byte("rot13")); err == nil || !strings.Contains(err.Error(), "aes-256-xts") {
		t.Errorf("the error should list the choices: %v", err)
	}
	for _, a := range []Algorithm{0, 5} {
		if _, err := a.MarshalText(); err == nil {
			t.Errorf("%v has a name", a)
		}
		if _, err := New(a, nil); err == nil {
			t.Errorf("%v has a cipher", a)
		}
	}
}

func TestBadKeys(t *testing.T) {
	for name, key := range map[string][]byte{
		"empty":        nil,
		"short":        append(make([]byte, 31), 1),
		"long":         append(make([]byte, 64), 1),
		"equal halves": make([]byte, 64),
	} {
		if _, err := New(AES256XTS, key); err == nil {
			t.Errorf("%s key accepted", name)
		}
	}
}
