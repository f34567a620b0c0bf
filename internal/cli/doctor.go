package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/doctor"
)

// Doctor reads the settings of serve, so that it examines what serve would use.
type Doctor struct {
	AfterRestore bool `help:"First make a database restored from a backup safe to serve from. Stop every replica before."`

	outputFlags `embed:""`
	Service     Serve `embed:""`
}

func (c *Doctor) Run(ctx context.Context) error {
	chains, err := c.Service.chains()
	if err != nil {
		return err
	}
	if _, err := c.Service.pools(); err != nil {
		return err
	}
	db, err := c.Service.openDatabase(ctx)
	if err != nil {
		return err
	}
	defer db.Close()

	var findings doctor.Findings
	if c.AfterRestore {
		if err := c.afterRestore(ctx, &findings, db, chains); err != nil {
			return err
		}
	}
	writable, err := findings.Database(ctx, db.Pool, int(c.Service.DatabaseConnections))
	if err == nil && writable {
		err = c.examineFailover(ctx, &findings, db, chains)
	}
	if err = errors.Join(err, c.examineLog(ctx, &findings, db)); err != nil {
		return err
	}
	for _, chain := range chains {
		if findings.RPC(ctx, chain.Name(), settingName(chain.Network, "RPC_URL"), chain.rpc) && c.Service.has(roleFacilitator) {
			if err := c.examineSponsor(ctx, &findings, db, chain); err != nil {
				return err
			}
		}
	}

	if c.JSON {
		err = printJSON(findings)
	} else {
		findings.Print(os.Stdout)
	}
	if !findings.Healthy() {
		return errors.New("some checks need attention")
	}
	return err
}

func (c *Doctor) examineSponsor(ctx context.Context, findings *doctor.Findings, db *database, chain chain) error {
	config, err := c.Service.networkConfig(chain, c.Service.storageSettings)
	if err != nil {
		return err
	}
	account := sponsor.New(config.Network, db.Pool, config.RPC, config.Sponsor)
	report, err := account.Report(ctx)
	if err != nil {
		return fmt.Errorf("examine the sponsor: %w", err)
	}
	for _, found := range account.Findings(report) {
		findings.Add(chain.Name()+" "+found.Name, found.Detail, found.Advice)
	}
	return nil
}
