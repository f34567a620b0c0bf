package main

import (
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/term"

	"github.com/souk402/souk/internal/buyer"
	"github.com/souk402/souk/internal/provider"
	"github.com/souk402/souk/internal/terminal"
)

// A payReport is what --json prints. The body is in one of three fields.
type payReport struct {
	Status      int            `json:"status,omitzero"`
	Paid        bool           `json:"paid"`
	Price       string         `json:"price,omitempty"`
	Network     string         `json:"network,omitempty"`
	Asset       string         `json:"asset,omitempty"`
	Amount      string         `json:"amount,omitempty"`
	PayTo       string         `json:"payTo,omitempty"`
	Transaction string         `json:"transaction,omitempty"`
	Ledger      uint32         `json:"ledger,omitzero"`
	Job         *provider.Job  `json:"job,omitzero"`
	Body        jsontext.Value `json:"body,omitzero"`
	Text        string         `json:"text,omitempty"`
	Base64      []byte         `json:"base64,omitempty"`
}

func (c *payCmd) report(purchase *buyer.Purchase, job *provider.Job, body []byte) error {
	if !c.JSON {
		if purchase.Paid() {
			fmt.Fprintf(os.Stderr, "Paid %s to %s in transaction %s, confirmed in ledger %d.\n",
				purchase.Offer.Price, purchase.Offer.Requirements.PayTo, purchase.Outcome.Hash, purchase.Outcome.Ledger)
		}
		return printBody(body)
	}
	terms := purchase.Offer.Requirements
	report := payReport{
		Paid: purchase.Paid(), Price: purchase.Offer.Price, Job: job,
		Network: terms.Network, Asset: terms.Asset, Amount: terms.Amount, PayTo: terms.PayTo,
	}
	if purchase.Response != nil {
		report.Status = purchase.Response.Status
	}
	if report.Paid {
		report.Transaction, report.Ledger = purchase.Outcome.Hash, purchase.Outcome.Ledger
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
	return printJSON(report)
}

// printBody writes the seller's bytes as they are, except to a terminal.
func printBody(body []byte) error {
	if !term.IsTerminal(int(os.Stdout.Fd())) {
		_, err := os.Stdout.Write(body)
		return err
	}
	for line := range strings.Lines(string(body)) {
		fmt.Println(strings.TrimRight(terminal.Text(line), " "))
	}
	return nil
}
