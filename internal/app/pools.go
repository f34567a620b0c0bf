package app

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/stellar"
)

// CommandConnections is the size of the pool of any command but serve. Connections are opened only as they are needed.
const CommandConnections = 16

// A poolShare is one part's claim on DATABASE_CONNECTIONS. A part has its own pool so that no flood elsewhere can make it wait.
type poolShare struct {
	name   string
	size   int32 // starts at the minimum that the part needs
	weight int32 // for sharing out the rest
}

// PoolSizes shares DATABASE_CONNECTIONS among the pools that these settings open, and returns their sizes.
func (c *Settings) PoolSizes() (map[string]int32, error) {
	var shares []poolShare
	var used int32
	add := func(wanted bool, name string, least, weight int32) {
		if wanted {
			shares, used = append(shares, poolShare{name, least, weight}), used+least
		}
	}
	for _, network := range []stellar.Network{stellar.Pubnet, stellar.Testnet} {
		add(c.Has(RoleFacilitator) && slices.Contains(c.Networks, network), network.Name()+" payments", 2, 12)
	}
	add(c.Has(RoleFacilitator) && c.Prepaid.PrepaidEnabled, "prepaid", 2, 12)
	add(true, "general", 2, 8)
	add(c.BazaarEnabled, "catalog", 2, 6)
	add(c.Has(RoleWorker), "jobs", 2, 4)
	add(c.BazaarEnabled && c.Has(RoleDiscovery), "discovery", 2, 3)
	add(true, "access", 1, 2)
	add(c.BazaarEnabled && c.Has(RoleWorker), "log", 1, 0)
	// Discovery and River each listen on a connection outside their pools.
	add(c.BazaarEnabled && c.Has(RoleDiscovery), "discovery listener", 1, 0)
	add(c.Has(RoleWorker), "jobs listener", 1, 0)
	if used > int32(c.DatabaseConnections) {
		return nil, setting.Errorf("DATABASE_CONNECTIONS", "these roles and networks need at least %d", used)
	}

	for ; used < int32(c.DatabaseConnections); used++ {
		neediest := &shares[0]
		for i, share := range shares {
			if share.weight*neediest.size > neediest.weight*share.size {
				neediest = &shares[i]
			}
		}
		neediest.size++
	}
	sizes := map[string]int32{}
	for _, share := range shares {
		sizes[share.name] = share.size
	}
	return sizes, nil
}

// pool opens one of the replica's pools, until the service closes.
func (s *Service) pool(ctx context.Context, name string) (*pgxpool.Pool, error) {
	pool, err := postgres.Open(ctx, s.db.url, name, s.poolSizes[name])
	if err != nil {
		return nil, fmt.Errorf("cannot open the %s connections to the database: %w", name, err)
	}
	s.onClose(pool.Close)
	return pool, nil
}
