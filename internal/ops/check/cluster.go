package check

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"

	"github.com/tdefs/tdefs/internal/failure"
	"github.com/tdefs/tdefs/internal/postgres"
)

// checkClusters verifies the pages of each cluster, or says why it does not.
func (c *checker) checkClusters(ctx context.Context, paths []string) error {
	for _, path := range paths {
		c.report.Clusters = append(c.report.Clusters, Cluster{Path: path})
	}
	var obstacle error
	switch {
	case len(paths) == 0:
	case c.Keys == nil:
		obstacle = errors.New("that takes a key")
	case c.HeadersOnly:
		obstacle = errors.New("only the headers were asked for")
	case c.store.Importing():
		obstacle = errors.New("the import has not finished")
	default:
		obstacle = c.withPlaintext(func(root string) {
			for i := range c.report.Clusters {
				cluster := &c.report.Clusters[i]
				if err := c.checkPages(ctx, root, cluster); err != nil {
					cluster.Reason = err.Error()
				} else {
					cluster.Checked = true
				}
			}
		})
	}
	for i := range c.report.Clusters {
		if cluster := &c.report.Clusters[i]; !cluster.Checked && cluster.Reason == "" {
			cluster.Reason = obstacle.Error()
		}
	}
	return context.Cause(ctx)
}

// checkPages returns why it could not read every page, or nil.
func (c *checker) checkPages(ctx context.Context, root string, cluster *Cluster) error {
	pg, err := postgres.Open(filepath.Join(root, cluster.Path))
	if err != nil {
		return err
	}
	pages, err := pg.VerifyPages(ctx, root, c.BinDir)
	cluster.Pages, cluster.BadPages = pages.Read, pages.Bad
	for _, damage := range pages.Damage {
		kind := DamagedCluster
		if damage.BadPages {
			kind = BadPages
		}
		c.add(Finding{Path: path.Join(cluster.Path, damage.File), Kind: kind, Detail: damage.Detail})
	}
	if hint := failure.HintOf(err); hint != "" {
		return fmt.Errorf("%w; %s", err, hint)
	}
	return err
}
