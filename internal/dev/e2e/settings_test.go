package e2e

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/dev/pgcluster"
)

// Each way in which PostgreSQL can do its I/O commits transactions and
// recovers them after both it and the daemon are killed.
func TestIOSettings(t *testing.T) {
	eachVersion(t, func(t *testing.T, major int) {
		v := postgresVolume(t)
		pg := startCluster(t, major, v.Path("pg"))
		initPgbench(t, pg)
		variants := ioVariants(t, pg)
		must(t, pg.Stop())

		for i, settings := range variants {
			t.Log(settings)
			must(t, pg.Start(settings...))
			for _, setting := range settings {
				name, value, _ := strings.Cut(setting, "=")
				expect(t, pg, "SHOW "+name, value)
			}
			// COPY extends a table by many blocks at once, with posix_fallocate from 16 on.
			sql(t, pg, "DROP TABLE IF EXISTS bulk; CREATE TABLE bulk (n int); COPY bulk FROM PROGRAM 'seq 50000'")
			runPgbench(t, pg, 25)
			must(t, pg.Kill())
			v.Kill()

			v.Mount()
			must(t, pg.Start(settings...))
			expect(t, pg, "SELECT count(*) FROM pgbench_history", strconv.Itoa(100*(i+1)))
			expect(t, pg, "SELECT sum(n) FROM bulk", "1250025000")
			expectBalanced(t, pg)
			must(t, pg.Stop())
		}
		must(t, pg.Start())
		verifyAndStop(t, pg)
	})
}

func ioVariants(t *testing.T, pg *pgcluster.Cluster) [][]string {
	if pg.Major == 15 {
		return [][]string{
			{"wal_sync_method=fsync", "wal_init_zero=off", "wal_recycle=off"},
			{"wal_sync_method=open_sync"},
			// With nobody to read the WAL back, version 15 adds O_DIRECT.
			{"wal_sync_method=open_datasync", "wal_level=minimal", "max_wal_senders=0"},
		}
	}
	var variants [][]string
	for _, method := range choices(t, pg, "io_method") {
		if method == "io_uring" && !kernelAllowsIOUring() {
			t.Log("this kernel does not let the user postgres use io_uring")
			continue
		}
		variants = append(variants,
			[]string{"io_method=" + method},
			[]string{"io_method=" + method, "debug_io_direct=data,wal,wal_init", "wal_sync_method=open_datasync"})
	}
	if len(variants) < 4 {
		t.Fatalf("want at least io_method=sync and worker, have %q", variants)
	}
	return variants
}

func kernelAllowsIOUring() bool {
	if disabled, err := os.ReadFile("/proc/sys/kernel/io_uring_disabled"); err == nil && string(disabled) != "0\n" {
		return false
	}
	// Where the call exists and is allowed, it rejects the null pointer.
	_, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, 0, 0)
	return errno == unix.EFAULT
}

// choices returns the values that this build accepts for a setting.
func choices(t *testing.T, pg *pgcluster.Cluster, setting string) []string {
	t.Helper()
	return strings.Fields(sql(t, pg, "SELECT unnest(enumvals) FROM pg_settings WHERE name = '"+setting+"'"))
}

// file_copy_method=clone is copy_file_range, but a PostgreSQL built against an
// old C library lacks it, as conda-forge's does. So besides trying each method
// that the build has, the test clones the whole cluster with that call.
func TestCloning(t *testing.T) {
	t.Parallel()
	v := postgresVolume(t)
	pg := startCluster(t, 18, v.Path("pg"))
	digest := storeSecrets(t, pg)
	table := sql(t, pg, "SELECT pg_relation_filepath('secrets')")
	methods := choices(t, pg, "file_copy_method")
	if !slices.Contains(methods, "clone") {
		t.Log("this build of PostgreSQL has no file_copy_method=clone")
	}
	for _, method := range methods {
		sql(t, pg, "SET file_copy_method = "+method+"; CREATE DATABASE by_"+method+" TEMPLATE postgres STRATEGY file_copy")
	}
	must(t, pg.Stop())

	clone := cluster(t, 18, v.Path("clone"))
	must(t, cloneTree(pg.Data, clone.Data))
	const header = 8192
	if bytes.Equal(readFile(t, v.Backing("pg/"+table))[header:], readFile(t, v.Backing("clone/"+table))[header:]) {
		t.Error("the clone has the same ciphertext as the original")
	}
	v.Unmount()
	v.Mount()
	must(t, clone.Start())
	expect(t, clone, secretsDigest, digest)
	for _, method := range methods {
		expect(t, clone, "\\connect by_"+method+"\n"+secretsDigest, digest)
	}
	verifyAndStop(t, clone)
	expectNoPlaintext(t, v.Store)
}

func cloneTree(from, to string) error {
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := to + strings.TrimPrefix(path, from)
		if entry.IsDir() {
			return pgcluster.Mkdir(target)
		}
		return cloneFile(path, target)
	})
}

// cloneFile has no fallback to read and write, like PostgreSQL's and unlike io.Copy.
func cloneFile(from, to string) (err error) {
	uid, gid, err := pgcluster.Owner()
	if err != nil {
		return err
	}
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, src.Close()) }()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dst.Chown(uid, gid), dst.Close()) }()
	for {
		n, err := unix.CopyFileRange(int(src.Fd()), nil, int(dst.Fd()), nil, 1<<20, 0)
		if !errors.Is(err, unix.EINTR) && (err != nil || n == 0) {
			return os.NewSyscallError("copy_file_range", err)
		}
	}
}
