package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/doctor"
	"github.com/souk402/souk/internal/platform/postgres"
)

// Serve holds the flags of souk serve.
type Serve struct {
	app.Settings `embed:""`
}

// Run runs the command.
func (c *Serve) Run(ctx context.Context) error {
	c.StartLogging()
	s, err := app.New(ctx, &c.Settings)
	if err != nil {
		if ctx.Err() != nil {
			return nil // Asked to stop while starting.
		}
		return err
	}
	defer s.Close()
	listener, err := app.Listen(ctx, c.Host, c.Port, "PORT")
	if err != nil {
		return err
	}
	slog.InfoContext(ctx, "serving", "url", "http://"+listener.Addr().String(), "version", app.Version(), "roles", c.Roles, "networks", c.Networks)
	return s.Run(ctx, listener)
}

// Migrate holds the flags of souk migrate.
type Migrate struct {
	app.Storage `embed:""`
}

// Run runs the command.
func (c *Migrate) Run(ctx context.Context) error {
	db, err := c.EnsureDatabase(ctx, app.CommandConnections, postgres.Migrate)
	if err != nil {
		return err
	}
	defer db.Close()
	fmt.Println("The schema is up to date.")
	return nil
}

// Doctor reads the settings of serve, so that it examines what serve would use.
type Doctor struct {
	AfterRestore bool `help:"First make a database restored from a backup safe to serve from. Stop every replica before."`

	outputFlags `embed:""`
	Service     app.Settings `embed:""`
}

// Run runs the command.
func (c *Doctor) Run(ctx context.Context) error {
	findings, err := doctor.Examine(ctx, &c.Service, c.AfterRestore)
	if err != nil {
		return err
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
