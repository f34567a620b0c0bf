package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
)

// generalConnections serve whatever has no pool of its own.
const generalConnections = 16

// pools gives the size of each pool that these settings open beside the general
// one. A part has its own so that no flood elsewhere can make it wait.
func (c *serveCmd) pools() map[string]int32 {
	sizes := map[string]int32{"access": 3}
	add := func(wanted bool, name string, size int32) {
		if wanted {
			sizes[name] = size
		}
	}
	for _, network := range c.Networks {
		add(c.has(roleFacilitator), network.Name()+" payments", 10)
	}
	add(c.has(roleFacilitator) && c.PrepaidEnabled, "prepaid", 16)
	add(c.BazaarEnabled, "catalog", int32(2+4*len(c.Networks)))
	add(c.BazaarEnabled && c.has(roleDiscovery), "discovery", 4)
	add(c.BazaarEnabled && c.has(roleWorker), "log", 1)
	add(c.has(roleWorker), "jobs", 6)
	return sizes
}

// connections is the most that one replica with these settings opens.
func (c *serveCmd) connections() int {
	total := generalConnections + 2 // Discovery and River each listen on a connection outside their pools.
	for _, size := range c.pools() {
		total += int(size)
	}
	return total
}

// pool opens one of the replica's pools, until the service closes.
func (s *service) pool(ctx context.Context, name string) (*pgxpool.Pool, error) {
	pool, err := postgres.Open(ctx, s.db.url, name, s.settings.pools()[name])
	if err != nil {
		return nil, fmt.Errorf("cannot open the %s connections to the database: %w", name, err)
	}
	s.onClose(pool.Close)
	return pool, nil
}
