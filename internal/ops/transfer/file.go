package transfer

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tdefs/tdefs/internal/cryptfile"
	"github.com/tdefs/tdefs/internal/failure"
)

// stage makes a job's copy in the staging directory.
func (p *pipeline) stage(j *job) error {
	defer p.step("staged")
	staging := p.work.staging
	var err error
	switch typeOf(j.stat) {
	case unix.S_IFREG:
		return p.stageRegular(j)
	case unix.S_IFLNK:
		var target string
		if target, err = j.parent.readLink(j.name); err != nil {
			return err
		}
		err = unix.Symlinkat(target, staging.fd, j.staged)
	default:
		err = unix.Mknodat(staging.fd, j.staged, typeOf(j.stat)|0o600, int(j.stat.Rdev))
	}
	if err != nil {
		return j.parent.wrap("copy", j.name, err)
	}
	return attrsOf(j.stat).apply(staging, j.staged)
}

func (p *pipeline) stageRegular(j *job) error {
	source, err := j.openSource()
	if err != nil {
		return err
	}
	defer release(source)
	staged, err := p.work.staging.openFile(j.staged, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	err = j.parent.wrap("copy", j.name, p.copyContent(staged, source, p.from.size(j.stat)))
	if err == nil {
		err = attrsOf(j.stat).apply(p.work.staging, j.staged)
	}
	if err == nil {
		err = p.disk.written(int(staged.Fd()), staged.Name())
	}
	if closeErr := staged.Close(); err == nil {
		err = closeErr
	}
	return err
}

// openSource fails if the name no longer leads to the file that was planned.
func (j *job) openSource() (*os.File, error) {
	f, err := j.parent.openFile(j.name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	err = j.parent.wrap("stat", j.name, unix.Fstat(int(f.Fd()), &st))
	cryptfile.ContentTime(&st, int(f.Fd()), "")
	if err == nil && !unchanged(j.stat, &st, j.group != "") {
		err = changedError(j.String())
	}
	if err != nil {
		release(f)
		return nil, err
	}
	return f, nil
}

// resembles reports whether a copy agrees with its source in all but the content.
func (t *transfer) resembles(source, copied *unix.Stat_t) bool {
	return attrsOf(source).keptBy(copied) && t.from.size(source) == t.to.size(copied) && source.Rdev == copied.Rdev
}

// verify compares a job's copy with its source.
func (p *pipeline) verify(j *job) error {
	defer p.step("verified")
	where, name := p.work.staging, j.staged
	switch j.action {
	case linkFile:
		where, name = p.work.links, j.group
	case keepFile:
		where, name = j.to, j.name
	}
	if j.action != copyFile {
		p.advance(p.from.size(j.stat)) // the copying half of its work
	}
	err := p.compare(j, where, name)
	// A source that is being written to explains any other failure.
	if changed := j.checkUnchanged(); changed != nil {
		return changed
	}
	switch {
	case !errors.Is(err, errDiffers):
		return err
	case j.action == copyFile:
		return failure.New(failure.Damage, "the copy of %s did not read back as it was written: %w", j, err).
			WithHint("the source is untouched; check the disk and the file system beneath %s", p.to.root.path)
	}
	return conflictError(j.String(), where.pathOf(name), err)
}

// conflictError refuses to choose between two files: either may be the only good one.
func conflictError(source, copied string, cause error) error {
	return failure.New(failure.Failed, "%s is not a copy of %s: %w", copied, source, cause).
		WithHint("both are kept; move the wrong one away, and run the same command again")
}

func (p *pipeline) compare(j *job, where *dir, name string) error {
	st, err := where.stat(name)
	if err != nil {
		return err
	}
	if !p.resembles(j.stat, st) {
		return differs("type, size, owner, mode or time")
	}
	switch {
	case j.isSymlink():
		want, err := j.parent.readLink(j.name)
		if err != nil {
			return err
		}
		got, err := where.readLink(name)
		if err == nil && got != want {
			return differs("target")
		}
		return err
	case j.isRegular() && p.from.size(j.stat) > 0:
		source, err := j.openSource()
		if err != nil {
			return err
		}
		defer release(source)
		copied, err := where.openFile(name, unix.O_RDONLY)
		if err != nil {
			return err
		}
		defer release(copied)
		err = p.compareContent(copied, source, p.from.size(j.stat))
		if errors.Is(err, errDiffers) {
			return err
		}
		return j.parent.wrap("verify the copy of", j.name, err)
	}
	return nil
}

// advance moves the meter. Every byte passes twice: to be copied, and to be verified.
func (t *transfer) advance(bytes int64) { t.Meter.Add(bytes/2, 0) }
