package sponsor

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// FundsReady is a readiness check. It names no amount, since anyone can read it.
func (s *Sponsor) FundsReady(context.Context) httpapi.Status {
	switch f := s.funds.Load(); {
	case f == nil:
		return httpapi.Status{Detail: "not read from the network yet"}
	case !f.exists:
		return httpapi.Status{Detail: "the account does not exist; fund it"}
	case s.isLow(*f):
		return httpapi.Status{Detail: "the balance is low"}
	}
	return httpapi.Status{OK: true}
}

func (s *Sponsor) isLow(f funds) bool { return f.spendable < s.MinBalance || f.spendable <= s.Reserve }

// ChannelsReady is a readiness check, which passes once a payment could be sent.
func (s *Sponsor) ChannelsReady(context.Context) httpapi.Status {
	counts := s.counts.Load()
	if counts == nil {
		return httpapi.Status{Detail: "not read from the network yet"}
	}
	return httpapi.Status{OK: counts.Open > 0, Detail: fmt.Sprintf("%d of %d open", counts.Open, counts.Wanted)}
}

// A Report is a sponsor's state for its operator. Amounts are in stroops.
type Report struct {
	Network       string           `json:"network"`
	Sponsor       string           `json:"sponsor"`
	Exists        bool             `json:"exists"`
	Spendable     int64            `json:"spendable,string"`
	SpentLastHour int64            `json:"spentLastHour,string"`
	Channels      ChannelCounts    `json:"channels"`
	Contracts     []ContractReport `json:"contracts,omitempty"`
}

// Report reads the sponsor, its channel accounts and its contracts from the chain and the database.
// It adopts channel accounts that exist, and sends nothing.
func (s *Sponsor) Report(ctx context.Context) (Report, error) {
	report := Report{Network: s.network.ID, Sponsor: s.Address()}
	entries, ledger, err := s.rpc.Entries(ctx, stellarrpc.AccountKey(s.account.address))
	if err != nil {
		return report, err
	}
	f := fundsOf(entries[0])
	report.Exists, report.Spendable = f.exists, f.spendable

	var batch pgx.Batch
	spent := s.ReadSpending(&batch)
	if err := s.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return report, fmt.Errorf("read fee spending: %w", err)
	}
	report.SpentLastHour = spent.all.total()

	if err := s.register(ctx, s.Channels, false); err != nil {
		return report, err
	}
	if _, err := s.sync(ctx, ledger, `wanted`, false); err != nil {
		return report, err
	}
	if report.Contracts, err = s.ReportContracts(ctx); err != nil {
		return report, err
	}
	report.Channels, err = s.CountChannels(ctx)
	return report, err
}

// A Finding is one line of a diagnosis.
type Finding struct {
	Name   string
	Detail string
	Advice string // what to do; empty when all is well
}

// Findings judges a report: the sponsor, its budget, its channel accounts and its contracts.
func (s *Sponsor) Findings(r Report) []Finding {
	xlm := stellar.FormatXLM
	unopened := int64(r.Channels.Wanted - r.Channels.Open)
	shortfall := max(s.MinBalance, s.Reserve+XLM) + unopened*ChannelBalance - r.Spendable

	account := Finding{Name: "sponsor", Detail: fmt.Sprintf("%s can spend %s XLM", r.Sponsor, xlm(r.Spendable))}
	switch {
	case !r.Exists && s.network == stellar.Testnet:
		account.Detail, account.Advice = r.Sponsor+" does not exist", "Start `souk serve`, which funds it from Friendbot."
	case !r.Exists:
		account.Detail, account.Advice = r.Sponsor+" does not exist", fmt.Sprintf("Create it with at least %s XLM.", xlm(shortfall+ChannelBalance))
	case s.isLow(funds{true, r.Spendable - unopened*ChannelBalance}):
		account.Advice = fmt.Sprintf("Send it at least %s XLM.", xlm(shortfall))
	}

	budget := Finding{Name: "fee budget", Detail: xlm(r.SpentLastHour) + " XLM reserved in the last hour"}
	if hourly := s.Budget.Hourly; hourly > 0 {
		budget.Detail += ", of " + xlm(hourly)
		if r.SpentLastHour > hourly*9/10 {
			budget.Advice = "Payments are being refused, or soon will be. Find the caller with `souk keys list`, or raise MAX_SPONSOR_SPEND_XLM_PER_HOUR."
		}
	}

	channels := Finding{Name: "channels", Detail: fmt.Sprintf("%d of %d open, %d in use", r.Channels.Open, r.Channels.Wanted, r.Channels.InUse)}
	switch {
	case unopened > 0 && s.AutoProvision:
		channels.Advice = "Start `souk serve`, which opens the rest once the sponsor is funded."
	case unopened > 0 || r.Channels.Open == 0:
		channels.Advice = fmt.Sprintf("Run `souk channels grow %d --network %s`.", max(r.Channels.Wanted, s.Channels), s.network.Name())
	}
	findings := []Finding{account, budget, channels}
	for _, c := range r.Contracts {
		findings = append(findings, c.Finding(s.network))
	}
	return findings
}
