package postgres

import (
	"slices"
	"strings"
	"testing"
)

func TestServerOptions(t *testing.T) {
	options, file := serverOptions(strings.Fields("-c config_file=/etc/a.conf -D /data -p 5433 -F --full-page-writes=off -cport=1 --data_directory=rel"))
	if want := strings.Fields("-c fsync=off -c full-page-writes=off -c port=1"); !slices.Equal(options, want) || file != "/etc/a.conf" {
		t.Errorf("got %q and %q", options, file)
	}
	if _, file := serverOptions([]string{"-D/etc/pg"}); file != "/etc/pg/postgresql.conf" {
		t.Errorf("got %q", file)
	}
}
