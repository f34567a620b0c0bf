// Package audit verifies a Souk's history from outside, through its public
// routes, trusting nothing that the log's key has not signed.
package audit

import (
	"context"
	"fmt"
	"time"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// A Code names a kind of finding. Monitors match on it, so it never changes.
type Code string

// The kinds of finding.
const (
	CodeKeyChanged         Code = "audit_key_changed"
	CodeBadCheckpoint      Code = "audit_bad_checkpoint"
	CodeLogTruncated       Code = "audit_log_truncated"
	CodeLogForked          Code = "audit_log_forked"
	CodeLogDamaged         Code = "audit_log_damaged"
	CodeEntriesLost        Code = "audit_entries_lost"
	CodeVersionEdited      Code = "audit_version_edited"
	CodeContentEdited      Code = "audit_content_edited"
	CodeContentErased      Code = "audit_content_erased"
	CodeVersionDeleted     Code = "audit_version_deleted"
	CodeVersionsReordered  Code = "audit_versions_reordered"
	CodeHistoryTruncated   Code = "audit_history_truncated"
	CodeChainBroken        Code = "audit_chain_broken"
	CodeNotLogged          Code = "audit_not_logged"
	CodeListingDiffers     Code = "audit_listing_differs"
	CodeSettlementDisputed Code = "audit_settlement_disputed"
)

// Config says what to audit, and what the auditor already trusts.
type Config struct {
	URL string
	// State is what earlier audits saw. Only an audit that passes updates it.
	State *State
	// Key, if set, is the only key to trust. Otherwise the key in State is trusted, or on the first audit the service's own.
	Key string
	// AcceptEpoch accepts the loss of entries in the declared epochs up to this one.
	AcceptEpoch int
	// FailOn names the changes to report as alerts: "payee", "price" or both.
	FailOn []string
	// Other, if set, is another observer's view, which the log must agree with.
	Other *Observation
	// RPC holds a client for each network whose settlements are to be checked.
	RPC map[string]*stellarrpc.Client
	// Timeout is how long a new version may take to reach the log and the catalog.
	Timeout time.Duration
	// Progress, if set, is called as each stage of a whole-log audit advances.
	Progress func(stage string, done, total int64)
}

// A Report is the outcome of an audit that could be carried out.
type Report struct {
	Passed     bool                 `json:"passed"`
	Key        string               `json:"key"`
	Checkpoint logformat.Checkpoint `json:"checkpoint"`
	// Signed is the checkpoint as it was signed, and Earlier the one that was remembered.
	Signed  string `json:"signed"`
	Earlier string `json:"earlier,omitzero"`
	// Extends is the size of the remembered checkpoint that the log was proved to begin with.
	Extends int64           `json:"extends,omitzero"`
	Epochs  []DeclaredEpoch `json:"epochs"`
	Other   *Comparison     `json:"other,omitzero"`
	Fork    *Fork           `json:"fork,omitzero"`

	Listing  string              `json:"listing,omitzero"`
	Timeline []logformat.Version `json:"timeline,omitempty"`

	Listings    int         `json:"listings"`
	Versions    int         `json:"versions"`
	Withheld    int         `json:"withheld"`
	Settlements Settlements `json:"settlements"`

	// Alerts are the changes that Config.FailOn asked about, and no earlier audit reported. They do not keep the history from verifying.
	Alerts []Change `json:"alerts,omitempty"`

	Findings []Finding `json:"findings"`
	// MoreFindings counts those past the first maxFindings.
	MoreFindings int `json:"moreFindings,omitzero"`
}

// A Comparison is the checkpoint that another observer saw, and whether the log was proved to begin with it.
type Comparison struct {
	Checkpoint logformat.Checkpoint `json:"checkpoint"`
	Signed     string               `json:"signed"`
	Agrees     bool                 `json:"agrees"`
}

// A DeclaredEpoch is an operator's declaration, proved to be in the log.
type DeclaredEpoch struct {
	logformat.Epoch
	// Kept is the number of entries before it.
	Kept int64 `json:"kept"`
}

// A Finding is one way in which the history fails to verify.
type Finding struct {
	Code    Code   `json:"code"`
	Listing string `json:"listing,omitzero"`
	Detail  string `json:"detail"`
}

const maxFindings = 200

type auditor struct {
	Config
	report Report
	// next is State as it will be if the audit passes.
	next State
	// firstNew is the first entry that was logged since the last audit.
	firstNew int64
	// alertFrom is, for each term in FailOn, the first entry to alert on.
	alertFrom    map[string]int64
	declarations []Declaration
	payments     []payment
}

// run audits with check, which must call verifyHead before it verifies anything.
func run(ctx context.Context, config Config, check func(*auditor) error) (*Report, error) {
	a := &auditor{Config: config, next: config.State.clone()}
	if err := check(a); refusedAs(err, codeServiceDamaged) {
		a.fail(CodeLogDamaged, "", "The service cannot prove its own checkpoint: part of its stored log was changed or deleted.")
	} else if err != nil {
		return nil, err
	}
	if err := a.checkSettlements(ctx); err != nil {
		return nil, err
	}
	if a.report.Passed = len(a.report.Findings) == 0; a.report.Passed {
		*config.State = a.next
	}
	return &a.report, nil
}

// fail adds a finding to the report. The audit goes on, to find any others.
func (a *auditor) fail(code Code, listing, format string, args ...any) {
	if len(a.report.Findings) == maxFindings {
		a.report.MoreFindings++
		return
	}
	a.report.Findings = append(a.report.Findings, Finding{Code: code, Listing: listing, Detail: fmt.Sprintf(format, args...)})
}

func (a *auditor) progress(stage string, done, total int64) {
	if a.Progress != nil {
		a.Progress(stage, done, total)
	}
}
