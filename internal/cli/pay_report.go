package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/term"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/landing"
)

// A payReport is what --json prints. The body is in one of three fields.
type payReport struct {
	Status      int            `json:"status,omitzero"`
	Location    string         `json:"location,omitempty"`
	Paid        bool           `json:"paid"`
	Price       string         `json:"price,omitempty"`
	Charged     string         `json:"charged,omitempty"`
	Network     string         `json:"network,omitempty"`
	Asset       string         `json:"asset,omitempty"`
	Amount      string         `json:"amount,omitempty"`
	PayTo       string         `json:"payTo,omitempty"`
	Transaction string         `json:"transaction,omitempty"`
	Ledger      uint32         `json:"ledger,omitzero"`
	Channel     string         `json:"channel,omitempty"`
	Deposited   string         `json:"deposited,omitempty"`
	Job         *jobapi.Job    `json:"job,omitzero"`
	Body        jsontext.Value `json:"body,omitzero"`
	Text        string         `json:"text,omitempty"`
	Base64      []byte         `json:"base64,omitempty"`
}

func (c *Pay) report(purchase *buyer.Purchase, job *jobapi.Job, body []byte) error {
	if c.JSON {
		return printJSON(newPayReport(purchase, job, body))
	}
	tellPaid(purchase)
	return printBody(body)
}

func tellPaid(purchase *buyer.Purchase) {
	charged, call, outcome := purchase.Charged(), purchase.Channel, purchase.Outcome
	if charged != "" && charged != purchase.Offer.Price {
		charged += ", of " + purchase.Offer.Price + ","
	}
	if call != nil && call.Deposited != nil {
		fmt.Fprintf(os.Stderr, "Deposited %s in transaction %s, confirmed in ledger %d.\n", purchase.Deposited(), outcome.Hash, outcome.Ledger)
	}
	switch payTo := purchase.Offer.Requirements.PayTo; {
	case charged != "" && call != nil:
		fmt.Fprintf(os.Stderr, "Paid %s to %s through the payment channel %.8s.\n", charged, payTo, call.ID)
	case charged != "":
		fmt.Fprintf(os.Stderr, "Paid %s to %s in transaction %s, confirmed in ledger %d.\n", charged, payTo, outcome.Hash, outcome.Ledger)
	case purchase.Waived() && purchase.Response != nil && purchase.Response.OK(): // An error says it otherwise.
		tell("Not paid: " + purchase.Summary() + ".")
	}
}

func newPayReport(purchase *buyer.Purchase, job *jobapi.Job, body []byte) payReport {
	terms := purchase.Offer.Requirements
	report := payReport{
		Paid: purchase.Paid(), Price: purchase.Offer.Price, Charged: purchase.Charged(), Job: job,
		Network: terms.Network, Asset: terms.Asset, Amount: terms.Amount, PayTo: terms.PayTo,
	}
	if purchase.Response != nil {
		report.Status, report.Location = purchase.Response.Status, strings.ToValidUTF8(purchase.Response.Header.Get("Location"), "\uFFFD")
	}
	if purchase.Outcome.Status == landing.Landed {
		report.Transaction, report.Ledger = purchase.Outcome.Hash, purchase.Outcome.Ledger
	}
	if charged := purchase.Outcome.Amount; charged != nil {
		report.Amount = charged.String()
	}
	if call := purchase.Channel; call != nil {
		if report.Channel, report.Deposited = call.ID.String(), purchase.Deposited(); report.Paid {
			report.Amount = call.Charge.String()
		}
	}
	switch {
	case job != nil: // it holds the output
	case jsontext.Value(body).IsValid():
		report.Body = body
	case utf8.Valid(body):
		report.Text = string(body)
	default:
		report.Base64 = body
	}
	return report
}

func printBody(body []byte) error {
	if len(body) == 0 {
		return nil
	}
	output := bodyOutput()
	_, err := output.Write(body)
	return cmp.Or(err, output.Close())
}

// bodyOutput passes on the seller's bytes as they come and as they are, except to a terminal.
func bodyOutput() io.WriteCloser {
	if term.IsTerminal(int(os.Stdout.Fd())) {
		return terminal.NewWriter(os.Stdout)
	}
	return unclosed{os.Stdout}
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }
