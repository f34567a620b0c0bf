package bazaar

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/x402"
)

// A proposal is a sale whose declaration passed every rule.
type proposal struct {
	*declaration
	sale      x402.Sale
	owner     string
	option    x402.Requirements
	extraKept bool
}

var errNotJudged = errors.New("the declaration has not been judged yet")

// propose judges a sale. Its error is a *Problem, unless no verdict was reached.
func (r *Rules) propose(ctx context.Context, sale x402.Sale, e echo) (proposal, error) {
	if sale.Version != x402.Version {
		return proposal{}, unsupportedVersion(sale.Version)
	}
	d, err := r.declare(ctx, sale.Requirements.Network, e)
	if err != nil {
		return proposal{}, err
	}
	return d.proposal(sale)
}

// recall is propose for callers that cannot wait. It fails with errNotJudged unless the verdict is at hand.
func (r *Rules) recall(sale x402.Sale, e echo) (proposal, error) {
	verdict, known := r.judged(e).Get(e.cacheKey(sale.Requirements.Network))
	switch {
	case !known || sale.Version != x402.Version:
		return proposal{}, errNotJudged
	case verdict.problem != nil:
		return proposal{}, verdict.problem
	default:
		return verdict.declaration.proposal(sale)
	}
}

func unsupportedVersion(version int) *Problem {
	return problem(CodeUnsupportedVersion, "Use x402 version 2.", "x402Version is %d.", version)
}

func (d *declaration) proposal(sale x402.Sale) (proposal, error) {
	owner, err := ownerOf(sale.Requirements.PayTo)
	if err != nil {
		return proposal{}, fmt.Errorf("read the payTo of a verified payment: %w", err)
	}
	if owner == sale.Payer {
		return proposal{}, &Problem{Code: CodeSelfPayment, Reason: plainRejections[CodeSelfPayment]}
	}
	p := proposal{declaration: d, sale: sale, owner: owner}
	p.option, p.extraKept = cleanOption(sale.Requirements)
	return p, nil
}

func (p proposal) network() string { return p.option.Network }

// key is equal for proposals that do the same to the catalog and get the same answer.
func (p proposal) key() [sha256.Size]byte {
	o := p.option
	return digestOf(p.gist[:], []byte(p.preview), []byte(o.Scheme), []byte(o.Network), []byte(o.Asset), []byte(o.PayTo), []byte(o.Amount),
		strconv.AppendInt(nil, int64(o.MaxTimeoutSeconds), 10), o.Extra, strconv.AppendBool(nil, p.extraKept))
}

// gist digests the description of a resource, leaving out its payment options
// and whatever depends on which path of a template was paid.
func (c Content) gist() (logformat.Hash, error) {
	c.Accepts, c.OtherOptions, c.ExampleURL = nil, nil, ""
	if c.Bazaar.RouteTemplate != "" {
		var info, input map[string]jsontext.Value
		err := json.Unmarshal(c.Bazaar.Info, &info)
		if err == nil {
			err = json.Unmarshal(info["input"], &input)
		}
		if err != nil {
			return logformat.Hash{}, fmt.Errorf("read info.input: %w", err)
		}
		delete(input, "pathParams")
		// Values that were just decoded encode again.
		info["input"], _ = json.Marshal(input)
		c.Bazaar.Info, _ = json.Marshal(info)
	}
	canonical, err := logformat.Canonical(c)
	return logformat.Digest(canonical), err
}

// matches reports whether the listed content already says all that the proposal does.
func (p proposal) matches(listed Content) (bool, error) {
	if !slices.ContainsFunc(listed.Accepts, func(option x402.Requirements) bool { return sameOption(option, p.option) }) {
		return false, nil
	}
	gist, err := listed.gist()
	return gist == p.gist, err
}

// sameOption compares options that cleanOption has been through.
func sameOption(a, b x402.Requirements) bool {
	return a.Scheme == b.Scheme && a.Network == b.Network && a.Asset == b.Asset && a.PayTo == b.PayTo &&
		a.Amount == b.Amount && a.MaxTimeoutSeconds == b.MaxTimeoutSeconds && bytes.Equal(a.Extra, b.Extra)
}
