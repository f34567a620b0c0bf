package cli

import (
	"context"
	"log/slog"

	"github.com/souk402/souk/internal/app"
)

// Serve is souk serve.
type Serve struct {
	app.Settings `embed:""`
}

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
