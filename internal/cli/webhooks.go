package cli

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/internal/webhooks"
)

// Webhooks holds the subcommands of souk webhooks.
type Webhooks struct {
	sellerFlags `embed:""`

	List   webhooksListCmd   `cmd:"" default:"1" help:"List your webhooks, and how their deliveries are going."`
	Add    webhooksAddCmd    `cmd:"" help:"Add a webhook and print its signing secret, once."`
	Remove webhooksRemoveCmd `cmd:"" help:"Remove a webhook, with its undelivered messages."`
}

func (w *Webhooks) call(ctx context.Context, method, path string, body, answer any) error {
	api, err := w.connect(ctx, signin.Manage)
	if err != nil {
		return err
	}
	return w.service().Explain(api.Do(ctx, method, webhooks.Path+path, body, answer))
}

type webhooksAddCmd struct {
	Endpoint string   `arg:"" help:"The https URL to call."`
	Event    []string `enum:"payment.settled,listing.published,listing.withdrawn" help:"Send only these: payment.settled, listing.published or listing.withdrawn."`
}

func (c *webhooksAddCmd) Run(ctx context.Context, w *Webhooks) error {
	var hook webhooks.Webhook
	if err := w.call(ctx, http.MethodPost, "", webhooks.Registration{URL: c.Endpoint, Events: c.Event}, &hook); err != nil {
		return err
	}
	if !w.JSON {
		defer fmt.Fprintf(os.Stderr, "Added webhook %s for %s. Verify its messages with this secret, which is not shown again.\n",
			hook.ID, terminal.Text(hook.Seller+" on "+hook.Network))
	}
	return w.printResult(hook, "%s", hook.Secret)
}

type webhooksRemoveCmd struct {
	ID uuid.UUID `arg:"" help:"The webhook's id."`
}

func (c *webhooksRemoveCmd) Run(ctx context.Context, w *Webhooks) error {
	var answer map[string]string
	if err := w.call(ctx, http.MethodDelete, "/"+c.ID.String(), nil, &answer); err != nil {
		return err
	}
	return w.printResult(answer, "Removed.")
}

type webhooksListCmd struct{}

func (webhooksListCmd) Run(ctx context.Context, w *Webhooks) error {
	var list webhooks.List
	switch err := w.call(ctx, http.MethodGet, "", nil, &list); {
	case err != nil:
		return err
	case w.JSON:
		return printJSON(list)
	case len(list.Webhooks) == 0:
		fmt.Println("There are no webhooks. Add one with: souk webhooks add URL")
	}
	for _, hook := range list.Webhooks {
		fmt.Printf("%s  %s\n  %s\n  %s\n", hook.ID, terminal.Text(hook.URL), terminal.Text(strings.Join(hook.Events, ", ")), terminal.Text(deliveryState(hook)))
	}
	return nil
}

func deliveryState(hook webhooks.Webhook) string {
	state := "Nothing has been delivered."
	if hook.DeliveredAt != nil {
		state = "Last delivered at " + hook.DeliveredAt.UTC().Format(time.DateTime) + " UTC."
	}
	state += fmt.Sprintf(" Pending: %d. Dropped: %d.", hook.Pending, hook.Dropped)
	switch {
	case hook.Disabled:
		state += " It answered 410, so it is disabled."
	case hook.LastError != "":
		state += " The latest attempt failed. " + hook.LastError
	}
	return state
}
