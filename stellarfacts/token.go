package stellarfacts

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/stellar/go-stellar-sdk/xdr"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// tokenLifetime is how long listings share one reading of a token.
	tokenLifetime = time.Hour
	// missingLifetime is shorter, since a contract may be deployed at any moment.
	missingLifetime   = time.Minute
	simulationsAtOnce = 4

	maxSymbolChars = 32
	// maxNameChars fits the CODE:ISSUER of a Stellar Asset Contract.
	maxNameChars = 80
	maxDecimals  = 38
)

type token struct {
	bazaar.Token
	// classic is the asset that a Stellar Asset Contract wraps, and nil for any other contract.
	classic *xdr.Asset
	expires time.Time
}

// readTokens leaves out a token whose contract could not be asked.
func (c *Chain) readTokens(ctx context.Context, options []x402.Requirements) (map[string]token, error) {
	tokens, now := map[string]token{}, c.now()
	var (
		unread []stellar.Address
		keys   []xdr.LedgerKey
	)
	for _, option := range options {
		contract, _ := stellar.ParseAddress(option.Asset) // the catalog keeps only well-formed options
		if t, ok := c.tokens.Get(option.Asset); ok && t.expires.After(now) {
			tokens[option.Asset] = t
		} else if !slices.Contains(unread, contract) {
			unread, keys = append(unread, contract), append(keys, stellar.InstanceKey(contract))
		}
	}
	instances, err := c.entries(ctx, keys)
	if err != nil {
		return nil, err
	}

	var (
		group errgroup.Group
		mu    sync.Mutex
	)
	group.SetLimit(simulationsAtOnce)
	for i, contract := range unread {
		group.Go(func() (err error) {
			t := token{expires: now.Add(missingLifetime)}
			if instances[i] != nil {
				if t, err = c.readToken(ctx, contract, instances[i].Data.ContractData.Val); err != nil {
					return err
				}
				t.expires = now.Add(tokenLifetime)
			}
			t.Token = safeToShow(t.Token, contract.String(), c.known)
			c.tokens.Add(contract.String(), t)
			mu.Lock()
			defer mu.Unlock()
			tokens[contract.String()] = t
			return nil
		})
	}
	// One seller's token must not cost the rest of the batch their facts.
	jobs.Failed(ctx, "token_facts", group.Wait())
	return tokens, nil
}

// readToken takes a Stellar Asset Contract's facts from its instance storage, which the Soroban
// host writes. Any other contract can store what it likes there, so its functions are called.
func (c *Chain) readToken(ctx context.Context, contract stellar.Address, instance xdr.ScVal) (token, error) {
	if t, ok := c.assetContract(contract, instance); ok {
		return t, nil
	}
	var answers [3]xdr.ScVal
	for i, function := range []xdr.ScSymbol{"symbol", "name", "decimals"} {
		result, err := c.rpc.Simulate(ctx, stellar.CallEnvelope(xdr.InvokeContractArgs{ContractAddress: contract.ScAddress(), FunctionName: function}), "")
		if err != nil {
			return token{}, err
		}
		if result.Error != "" || len(result.Results) != 1 || result.Results[0].ReturnValueXDR == nil ||
			xdr.SafeUnmarshalBase64(*result.Results[0].ReturnValueXDR, &answers[i]) != nil {
			answers[i] = xdr.ScVal{Type: xdr.ScValTypeScvVoid}
		}
	}
	return token{Token: tokenOf(answers[0], answers[1], answers[2])}, nil
}

func tokenOf(symbol, name, decimals xdr.ScVal) bazaar.Token {
	symbolText, _ := symbol.GetStr()
	nameText, _ := name.GetStr()
	t := bazaar.Token{Symbol: string(symbolText), Name: string(nameText)}
	if places, ok := decimals.GetU32(); ok && places <= maxDecimals {
		t.Decimals = new(int(places))
	}
	return t
}

// assetContract recognises a Stellar Asset Contract by deriving its id from the asset it names, which cannot be imitated.
func (c *Chain) assetContract(contract stellar.Address, value xdr.ScVal) (token, bool) {
	instance, ok := value.GetInstance()
	if !ok || instance.Storage == nil {
		return token{}, false
	}
	metadata, _ := stellar.Field(stellar.MapVal(*instance.Storage...), "METADATA")
	field := func(name string) xdr.ScVal {
		value, _ := stellar.Field(metadata, name)
		return value
	}
	t := tokenOf(field("symbol"), field("name"), field("decimal"))
	asset := xdr.Asset{Type: xdr.AssetTypeAssetTypeNative}
	if code, issuer, issued := strings.Cut(t.Name, ":"); issued {
		var err error
		if asset, err = xdr.NewCreditAsset(code, issuer); err != nil {
			return token{}, false
		}
	}
	id, err := asset.ContractID(c.network.Passphrase)
	return token{Token: t, classic: &asset}, err == nil && id == contract.Key()
}

// safeToShow keeps only what is safe to show a buyer. Anyone can call a token USDC,
// so a name that reads like a known asset's is hidden on every contract but that asset's.
func safeToShow(t bazaar.Token, contract string, known []stellar.Asset) bazaar.Token {
	// Other scripts have letters that look like Latin ones.
	if !rules.PrintableASCII(t.Symbol, maxSymbolChars) {
		t.Symbol = ""
	}
	if !rules.PrintableASCII(t.Name, maxNameChars) {
		t.Name = ""
	}
	usdc := known[0]
	if contract == usdc.Contract {
		return t
	}
	// The operator vouches for the assets it accepts, but cannot make another token USDC.
	if _, accepted := stellar.FindAsset(known, contract); accepted {
		known = known[:1]
	}
	code, _, _ := strings.Cut(t.Name, ":")
	symbol, name := skeleton(t.Symbol), skeleton(code)
	imitates := strings.Contains(symbol, skeleton(usdc.Symbol)) || strings.Contains(name, skeleton(usdc.Symbol)) ||
		slices.ContainsFunc(known, func(a stellar.Asset) bool { return skeleton(a.Symbol) == symbol || skeleton(a.Symbol) == name })
	if imitates {
		return bazaar.Token{Decimals: t.Decimals, Lookalike: true}
	}
	return t
}

var confusable = strings.NewReplacer("5", "S", "$", "S", "0", "O", "1", "I", "L", "I", "V", "U", "8", "B", "(", "C")

// skeleton is equal for names that look alike, such as USDC and U5DC.
func skeleton(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return -1
	}, confusable.Replace(strings.ToUpper(name)))
}
