package cli

import (
	"context"
	"fmt"

	"github.com/souk402/souk/internal/app"
)

type Migrate struct {
	app.Storage `embed:""`
}

func (c *Migrate) Run(ctx context.Context) error {
	db, err := c.EnsureDatabase(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	fmt.Println("The schema is up to date.")
	return nil
}
