package postgres

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/retry"
)

const relistenDelay = 250 * time.Millisecond

// Listen calls notify with the payload of each NOTIFY on the channel until ctx
// ends. It also calls it with "" after each connection, since whatever was sent
// in between is lost.
func Listen(ctx context.Context, pool *pgxpool.Pool, channel string, notify func(payload string)) {
	for ctx.Err() == nil {
		err := listen(ctx, pool.Config().ConnConfig, channel, notify)
		if retry.Sleep(ctx, relistenDelay) == nil {
			slog.DebugContext(ctx, "listening again", "channel", channel, "error", err)
		}
	}
}

func listen(ctx context.Context, config *pgx.ConnConfig, channel string, notify func(payload string)) error {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, "LISTEN "+pgx.Identifier{channel}.Sanitize()); err != nil {
		return err
	}
	notify("")
	for {
		notification, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		notify(notification.Payload)
	}
}
