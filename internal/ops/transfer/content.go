package transfer

import (
	"context"
	"os"

	"github.com/tdefs/tdefs/internal/cryptfile"
)

// cachedReader leaves what it reads in the page cache, where the comparison
// will soon want it. cryptfile.OS would drop it.
type cachedReader struct {
	cryptfile.Backing
	file *os.File
}

func (c cachedReader) ReadAt(p []byte, offset int64) (int, error) { return c.file.ReadAt(p, offset) }

func (t *transfer) sourceContent(f *os.File) (content, error) {
	return t.from.format.open(cachedReader{cryptfile.OS(f), f}, f.Name())
}

// copyContent fills a staged file, leaving holes where the source has them.
func (p *pipeline) copyContent(staged, source *os.File, size int64) error {
	from, err := p.sourceContent(source)
	if err != nil {
		return err
	}
	defer release(from)
	to, err := p.to.format.open(cryptfile.OS(staged), staged.Name())
	if err != nil {
		return err
	}
	defer release(to)
	holes := size
	err = cryptfile.Copy(to, from, size, func(n int64) error {
		holes -= n
		p.advance(n)
		return context.Cause(p.ctx)
	})
	if err != nil || holes == 0 {
		return err
	}
	p.advance(holes)
	return to.Truncate(size)
}
