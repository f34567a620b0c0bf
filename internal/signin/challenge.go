package signin

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stellar/go-stellar-sdk/txnbuild"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	challengeLifetime = 5 * time.Minute
	tokenLifetime     = time.Hour
	// scopeEntry names the challenge's entry that holds its scope. The account signs it, so a proof for one scope buys no other.
	scopeEntry = "souk_scope"
	// maxFormBytes holds a challenge with the most signatures that a transaction can have.
	maxFormBytes = 16 << 10
)

// A Challenge is a transaction that can never run, to be signed as proof of control.
type Challenge struct {
	Transaction string `json:"transaction"`
	Passphrase  string `json:"network_passphrase,omitempty"`
}

func (s *Service) challenge(c *gin.Context) (Challenge, error) {
	_, domain, err := s.address(c.Request)
	if err != nil {
		return Challenge{}, err
	}
	account, err := stellar.ParseAddress(c.Query("account"))
	scope := cmp.Or(Scope(c.Query("scope")), s.config.Scopes[0])
	network := cmp.Or(c.Query("network"), s.config.Chains[0].ID)
	chain := slices.IndexFunc(s.config.Chains, func(chain Chain) bool { return chain.ID == network })
	switch {
	case err != nil || !account.IsAccount() || c.Query("memo") != "":
		return Challenge{}, httpapi.BadRequest("Set the account parameter to a G address, with no memo. A muxed address signs in as its account, and a contract uses an API key.")
	case !strings.EqualFold(cmp.Or(c.Query("home_domain"), domain), domain):
		return Challenge{}, httpapi.BadRequest("The only home_domain here is " + domain + ".")
	case !slices.Contains(s.config.Scopes, scope):
		return Challenge{}, httpapi.BadRequest(fmt.Sprintf("scope must be one of %q.", s.config.Scopes))
	case chain < 0:
		return Challenge{}, httpapi.BadRequest("That network is not served here.")
	}
	return s.newChallenge(account.String(), domain, scope, s.config.Chains[chain].Passphrase, time.Now())
}

// newChallenge is txnbuild.BuildChallengeTx with one more entry, for which that has no argument.
func (s *Service) newChallenge(account, domain string, scope Scope, passphrase string, now time.Time) (Challenge, error) {
	var nonce [48]byte
	rand.Read(nonce[:])
	tx, err := txnbuild.NewTransaction(txnbuild.TransactionParams{
		SourceAccount: &txnbuild.SimpleAccount{AccountID: s.SigningKey()},
		Operations: []txnbuild.Operation{
			&txnbuild.ManageData{SourceAccount: account, Name: domain + " auth", Value: base64.StdEncoding.AppendEncode(nil, nonce[:])},
			&txnbuild.ManageData{SourceAccount: s.SigningKey(), Name: "web_auth_domain", Value: []byte(domain)},
			&txnbuild.ManageData{SourceAccount: s.SigningKey(), Name: scopeEntry, Value: []byte(scope)},
		},
		BaseFee:       txnbuild.MinBaseFee,
		Preconditions: txnbuild.Preconditions{TimeBounds: txnbuild.NewTimebounds(now.Unix(), now.Add(challengeLifetime).Unix())},
	})
	if err == nil {
		tx, err = tx.Sign(passphrase, s.signer)
	}
	if err != nil {
		return Challenge{}, fmt.Errorf("make a challenge: %w", err)
	}
	encoded, err := tx.Base64()
	return Challenge{Transaction: encoded, Passphrase: passphrase}, err
}

func scopeOf(challenge *txnbuild.Transaction) Scope {
	for _, operation := range challenge.Operations() {
		if entry, ok := operation.(*txnbuild.ManageData); ok && entry.Name == scopeEntry {
			return Scope(entry.Value)
		}
	}
	return ""
}

func (s *Service) signIn(c *gin.Context) (Session, error) {
	_, domain, err := s.address(c.Request)
	if err != nil {
		return Session{}, err
	}
	var signed Challenge
	if c.ContentType() == gin.MIMEPOSTForm {
		c.Request.Body = http.MaxBytesReader(c.Writer, c.Request.Body, maxFormBytes)
		signed.Transaction = c.PostForm("transaction")
	} else if err := httpapi.ReadJSON(c, &signed); err != nil {
		return Session{}, err
	}
	identity, issued, err := s.verify(c.Request.Context(), signed.Transaction, domain)
	if err == nil && s.config.OnSignIn != nil {
		err = s.config.OnSignIn(c.Request.Context(), identity)
	}
	if err != nil {
		return Session{}, err
	}
	// Dated from the challenge, so that sending it again yields the same token and no later one.
	return s.Issue(identity, issued)
}

// verify returns what a signed challenge proves, and when the challenge was made.
func (s *Service) verify(ctx context.Context, signed, domain string) (_ Identity, issued time.Time, err error) {
	for _, chain := range s.config.Chains {
		var tx *txnbuild.Transaction
		var account string
		// Our own signature holds on one network alone, and so says which was asked for.
		if tx, account, _, _, err = txnbuild.ReadChallengeTx(signed, s.SigningKey(), chain.Passphrase, domain, []string{domain}); err == nil {
			issued = time.Unix(tx.Timebounds().MinTime, 0)
			identity := Identity{Network: chain.ID, Account: account, Scope: scopeOf(tx), ExpiresAt: issued.Add(tokenLifetime)}
			return identity, issued, s.checkSigners(ctx, chain, signed, domain, account)
		}
	}
	return Identity{}, issued, unauthorized("This is not a current challenge of ours: %.200s.", err)
}

// checkSigners asks the chain who controls an account, since its own key may have been retired.
func (s *Service) checkSigners(ctx context.Context, chain Chain, signed, domain, account string) error {
	entries, _, err := chain.RPC.Entries(ctx, stellarrpc.AccountKey(stellar.MustAddress(account)))
	if err != nil {
		jobs.Failed(ctx, "sign_in", err)
		return &httpapi.Error{
			Status: http.StatusServiceUnavailable, Code: httpapi.CodeUnavailable, Retryable: true,
			Reason: "The account's signers cannot be read from the Stellar network just now. Try again.",
		}
	}
	if entries[0] == nil {
		return unauthorized("The account does not exist on %s. Fund it first.", chain.Network)
	}
	entry := entries[0].Data.Account
	threshold := txnbuild.Threshold(max(entry.ThresholdMedium(), 1))
	if _, err := txnbuild.VerifyChallengeTxThreshold(signed, s.SigningKey(), chain.Passphrase, domain, []string{domain}, threshold, entry.SignerSummary()); err != nil {
		return unauthorized("The signatures do not reach the account's medium threshold: %.200s.", err)
	}
	return nil
}
