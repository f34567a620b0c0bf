package cli

import (
	"context"
	"errors"
	"os"

	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/doctor"
)

// Doctor reads the settings of serve, so that it examines what serve would use.
type Doctor struct {
	AfterRestore bool `help:"First make a database restored from a backup safe to serve from. Stop every replica before."`

	outputFlags `embed:""`
	Service     app.Settings `embed:""`
}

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
