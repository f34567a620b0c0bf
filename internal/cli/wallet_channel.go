package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/internal/wallet"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

type walletChannelCmd struct {
	Open  channelOpenCmd  `cmd:"" help:"Deposit with a resource's seller, so that later calls take milliseconds. This buys one call."`
	Close channelCloseCmd `cmd:"" help:"Pay the seller what it is owed, and take back the rest."`
}

// channelBuyer returns a buyer that pays from the wallet, on any network that the wallet allows.
func (f walletFlags) channelBuyer() (*buyer.Buyer, *wallet.Wallet, *keypair.Full, error) {
	w, key, err := f.open()
	if err != nil {
		return nil, nil, nil, err
	}
	chains, err := f.configuredChains()
	signer := buyer.KeySigner{Key: key}
	return &buyer.Buyer{Signer: signer, Chains: chains, Budget: w, Channels: w.Channels(signer)}, w, key, err
}

func adviseChannel(err error) error {
	if errors.Is(err, buyer.ErrNetwork) {
		return fmt.Errorf("%w; set PUBNET_RPC_URL to use pubnet", err)
	}
	return advise(err)
}

func describeChannel(c wallet.ChannelOverview) string {
	text := fmt.Sprintf("The payment channel %.8s to %s on %s, opened at %s, has %s left.", c.ID, c.PayTo, c.Network.Name(), c.Resource, c.Left)
	switch c.Status {
	case wallet.ChannelOpen:
		return fmt.Sprintf("%s It is topped up with %s when it runs out. Leaving it without the seller takes %s.", text, c.TopUp, describeDelay(time.Duration(c.WithdrawDelay)*time.Second))
	case wallet.ChannelWithdrawing:
		return fmt.Sprintf("%s %s", text, finishWithdrawal(c.ID, c.WithdrawAt))
	}
	return fmt.Sprintf("%s No call uses it: take that back with `souk wallet channel close %.8s`, adding --alone if that is refused.", text, c.ID)
}

// describeDelay writes 24h, where time.Duration writes 24h0m0s.
func describeDelay(delay time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(delay.String())
}

func finishWithdrawal(id channel.ID, at time.Time) string {
	return fmt.Sprintf("Finish the withdrawal after %s with `souk wallet channel close %.8s --alone`.", at.Local().Format(time.DateTime+" MST"), id)
}

type channelOpenCmd struct {
	Resource string        `arg:"" name:"listing-or-url" help:"One of the seller's resources: a listing's id, a URL, or a path at --url."`
	Deposit  string        `required:"" placeholder:"N" help:"What to deposit now, and again whenever the channel runs out, in the asset's units."`
	MaxDelay time.Duration `default:"168h" help:"The longest that the seller may make you wait to withdraw without it."`

	requestFlags `embed:""`
	walletFlags  `embed:""`
}

func (c *channelOpenCmd) Run(ctx context.Context) error {
	if _, err := stellar.ParseUnits(c.Deposit, stellar.ClassicDecimals); err != nil {
		return setting.Errorf("--deposit", "%w", err)
	}
	b, w, _, err := c.channelBuyer()
	if err != nil {
		return err
	}
	b.Channels.MaxDelay = c.MaxDelay
	request, err := c.request(ctx, c.Resource, c.clientFlags, b)
	if err != nil {
		return err
	}
	purchase, err := b.OpenChannel(ctx, request, c.Deposit)
	if purchase != nil && purchase.Channel != nil && purchase.Channel.Opened {
		return cmp.Or(c.report(b, w, purchase), err)
	}
	if purchase != nil && purchase.Response != nil && purchase.Response.Status/100 == 4 && purchase.Response.Status != http.StatusPaymentRequired {
		return fmt.Errorf("%w. The deposit goes with a call that succeeds, so give its --method and input as for `souk pay`", err)
	}
	return adviseChannel(err)
}

func (c *channelOpenCmd) report(b *buyer.Buyer, w *wallet.Wallet, purchase *buyer.Purchase) error {
	record, err := w.Channel(purchase.Channel.ID)
	if err != nil {
		return err
	}
	opened := wallet.Channel{Channel: purchase.Channel.Channel, ChannelRecord: record}.Overview(b.Chains)
	var body []byte
	if purchase.Response != nil {
		body = purchase.Response.Body
	}
	if c.JSON {
		return printJSON(map[string]any{"channel": opened, "call": newPayReport(purchase, nil, body)})
	}
	tellPaid(purchase)
	tell(describeChannel(opened))
	return printBody(body)
}

type channelCloseCmd struct {
	Resource string `arg:"" name:"channel-or-url" help:"The channel's id, as souk wallet show gives it, or one of its seller's resources."`
	Alone    bool   `help:"Withdraw without the seller, at your own cost in XLM. Run it once to start the channel's delay, and again after that."`

	requestFlags `embed:""`
	walletFlags  `embed:""`
}

// A closeReport is what --json prints of one channel.
type closeReport struct {
	ID         channel.ID `json:"id"`
	Closed     bool       `json:"closed"`
	Refunded   string     `json:"refunded,omitempty"`
	WithdrawAt time.Time  `json:"withdrawAt,omitzero"`
}

func (c *channelCloseCmd) Run(ctx context.Context) error {
	b, w, key, err := c.channelBuyer()
	if err != nil {
		return err
	}
	found, request, err := c.find(ctx, b, w)
	if err != nil {
		return adviseChannel(err)
	}
	// Word of an earlier channel at this URL could be taken for word of the one that is open.
	if open := slices.DeleteFunc(slices.Clone(found), wallet.Channel.IsEmpty); len(open) > 0 {
		found = open
	}
	var reports []closeReport
	var failures error
	for _, ch := range found {
		closed, err := c.close(ctx, b, key, ch, request)
		report := closeReport{ID: ch.ID, Closed: err == nil && closed.WithdrawAt.IsZero(), WithdrawAt: closed.WithdrawAt.UTC()}
		if report.Closed {
			report.Refunded = ch.Asset(b.Chains).Format(closed.Refunded.Int())
		}
		switch reports, failures = append(reports, report), errors.Join(failures, err); {
		case c.JSON || err != nil:
		case report.Closed && closed.Refunded.Int().Sign() == 0:
			fmt.Printf("The payment channel %.8s is closed, with nothing left to refund.\n", ch.ID)
		case report.Closed:
			fmt.Println(terminal.Text(fmt.Sprintf("The payment channel %.8s is closed, and %s was refunded.", ch.ID, report.Refunded)))
		default:
			fmt.Printf("A withdrawal from the payment channel %.8s is under way. %s\n", ch.ID, finishWithdrawal(ch.ID, closed.WithdrawAt))
		}
	}
	if c.JSON {
		return cmp.Or(printJSON(map[string]any{"channels": reports}), failures)
	}
	return failures
}

func (c *channelCloseCmd) close(ctx context.Context, b *buyer.Buyer, key *keypair.Full, ch wallet.Channel, request *buyer.Request) (buyer.Closed, error) {
	if !c.Alone {
		closed, err := b.CloseChannel(ctx, ch.ID, buyer.Closing{Request: request, Facilitator: &x402.Client{URL: c.URL}})
		if !errors.Is(err, buyer.ErrNotClosed) {
			return closed, adviseChannel(err)
		}
		if ch.Account.OnChain.WithdrawRequestedAt == 0 {
			return closed, fmt.Errorf("%w. No call uses it now. If --url is the seller's facilitator, and it goes on refusing, "+
				"withdraw in %s without them: `souk wallet channel close %.8s --alone`", err, describeDelay(ch.Delay()), ch.ID)
		}
	}
	closed, err := b.Withdraw(ctx, ch.ID, key)
	return closed, adviseChannel(err)
}

var channelIDStart = regexp.MustCompile(`^[0-9a-f]{8,64}$`)

// find returns the channels that the argument names, and a request that reaches their seller, or nil for the one that opened each.
// It asks the seller only if the wallet's records do not tell, since the seller may be gone.
func (c *channelCloseCmd) find(ctx context.Context, b *buyer.Buyer, w *wallet.Wallet) ([]wallet.Channel, *buyer.Request, error) {
	matching := func(wanted func(wallet.Channel) bool) ([]wallet.Channel, error) {
		all, err := w.ChannelsOf(stellar.MustAddress(b.Signer.Address()))
		return slices.DeleteFunc(all, func(ch wallet.Channel) bool { return !wanted(ch) }), err
	}
	errNone := errors.New("the wallet has no such payment channel; `souk wallet show` lists them")
	if channelIDStart.MatchString(c.Resource) {
		found, err := matching(func(ch wallet.Channel) bool { return strings.HasPrefix(ch.ID.String(), c.Resource) })
		if err == nil && len(found) == 0 {
			err = errNone
		}
		return found, nil, err
	}
	request, err := c.request(ctx, c.Resource, c.clientFlags, b)
	if err != nil {
		return nil, nil, err
	}
	found, err := matching(func(ch wallet.Channel) bool { return wallet.Resource(ch.Terms.URL) == wallet.Resource(request.URL) })
	switch {
	case err != nil:
		return nil, nil, err
	case len(found) > 0 && c.Method == "" && request.Tool == nil && len(request.Header)+len(request.Body) == 0:
		return found, nil, nil
	case len(found) > 0:
		return found, &request, nil
	}
	ids, err := b.FindChannels(ctx, request)
	if err != nil {
		return nil, nil, fmt.Errorf("%w; `souk wallet show` has the ids of the wallet's payment channels", err)
	}
	if found, err = matching(func(ch wallet.Channel) bool { return slices.Contains(ids, ch.ID) }); err == nil && len(found) == 0 {
		err = errNone
	}
	return found, &request, err
}

// tellUnusedChannels is how a buyer learns that its seller's facilitator has changed keys, which retires a channel.
func tellUnusedChannels(w *wallet.Wallet, b *buyer.Buyer, paid x402.Requirements) {
	all, _ := w.ChannelsOf(stellar.MustAddress(b.Signer.Address())) // `souk wallet show` reports a damaged file.
	for _, ch := range all {
		if terms := ch.Terms.Accepted; ch.InUse() && terms.Network == paid.Network && terms.Asset == paid.Asset && terms.PayTo == paid.PayTo {
			tell(fmt.Sprintf("The payment channel %.8s was not used. If this seller no longer takes it, get its deposit back with `souk wallet channel close %.8[1]s`.", ch.ID))
		}
	}
}
