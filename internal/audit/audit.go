// Package audit verifies a Souk's history from outside, through its public
// routes, believing nothing that the log's key has not signed.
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

// Config says what to audit, and what the auditor already believes.
type Config struct {
	URL string
	// Memory is what earlier audits saw. Only an audit that passes updates it.
	Memory *Memory
	// Key, if set, is the only key to believe. Otherwise Memory's is, or on first use the service's.
	Key string
	// AcceptEpoch accepts the loss of entries in the declared epochs up to this one.
	AcceptEpoch int
	// RPC holds a client for each network whose settlements are to be checked.
	RPC map[string]*stellarrpc.Client
	// Patience is how long a new version may take to reach the log and the catalog.
	Patience time.Duration
	// Progress, if set, hears how far each stage of a whole-log audit has come.
	Progress func(stage string, done, total int64)
}

// A Report is the outcome of an audit that could be carried out.
type Report struct {
	Passed     bool                 `json:"passed"`
	Key        string               `json:"key"`
	Checkpoint logformat.Checkpoint `json:"checkpoint"`
	// Signed and Earlier are signed notes: two that disagree prove a fork to anyone.
	Signed  string `json:"signed"`
	Earlier string `json:"earlier,omitzero"`
	// Extends is the size of the remembered checkpoint that the log was proved to begin with.
	Extends int64           `json:"extends,omitzero"`
	Epochs  []DeclaredEpoch `json:"epochs"`

	Listing  string              `json:"listing,omitzero"`
	Timeline []logformat.Version `json:"timeline,omitempty"`

	Listings    int         `json:"listings"`
	Versions    int         `json:"versions"`
	Withheld    int         `json:"withheld"`
	Settlements Settlements `json:"settlements"`

	Findings []Finding `json:"findings"`
	// MoreFindings counts those past the first maxFindings.
	MoreFindings int `json:"moreFindings,omitzero"`
}

// A DeclaredEpoch is an operator's declaration, proved to be in the log.
type DeclaredEpoch struct {
	logformat.Epoch
	// Kept is the number of entries before it.
	Kept int64 `json:"kept"`
}

// A Finding is one way in which the history does not hold.
type Finding struct {
	Code    Code   `json:"code"`
	Listing string `json:"listing,omitzero"`
	Detail  string `json:"detail"`
}

const maxFindings = 200

type auditor struct {
	Config
	report Report
	// next is Memory as it will be if the audit passes.
	next     Memory
	payments []payment
}

// run audits with check, which must call trustHead before it verifies anything.
func run(ctx context.Context, config Config, check func(*auditor) error) (*Report, error) {
	a := &auditor{Config: config, next: config.Memory.clone()}
	if err := check(a); refusedAs(err, codeServiceDamaged) {
		a.find(CodeLogDamaged, "", "The service cannot prove its own checkpoint: part of its stored log was changed or deleted.")
	} else if err != nil {
		return nil, err
	}
	if err := a.checkSettlements(ctx); err != nil {
		return nil, err
	}
	if a.report.Passed = len(a.report.Findings) == 0; a.report.Passed {
		*config.Memory = a.next
	}
	return &a.report, nil
}

func (a *auditor) find(code Code, listing, format string, args ...any) {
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
