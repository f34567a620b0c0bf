package sponsor

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	// LedgersPerDay assumes the network's target of 5 s.
	LedgersPerDay = 17_280
	// A contract's life is extended to contractLife ledgers once a third of that has gone.
	contractLife = 45 * LedgersPerDay
)

// A Contract is a scheme's code, of which the sponsor deploys one instance and pays the rent.
type Contract struct {
	Name string // the scheme's
	Wasm []byte
}

func (s *Sponsor) deployment(c Contract) stellar.Deployment {
	return stellar.Deployment{Deployer: s.account.address, Code: sha256.Sum256(c.Wasm)}
}

// ContractAddress returns where the named contract is, or will be. It is zero for a name that the sponsor does not know.
func (s *Sponsor) ContractAddress(name string) stellar.Address { return s.contractAddresses[name] }

// HasReadContracts reports whether CanSettle has anything to go by.
func (s *Sponsor) HasReadContracts() bool { return s.contracts.Load() != nil }

// CanSettle reports whether a contract has been seen live with the right code, and a settling account to exist.
func (s *Sponsor) CanSettle(contract, settler stellar.Address) bool {
	seen := s.contracts.Load()
	return seen != nil && !slices.Contains(seen.missingSettlers, settler) &&
		slices.ContainsFunc(seen.contracts, func(c ContractReport) bool { return c.Address == contract && c.State == ContractLive })
}

// A ContractState says whether payments can use a contract, and if not, why.
type ContractState string

// The states of a contract.
const (
	ContractLive      ContractState = "live"
	ContractMissing   ContractState = "not deployed"
	ContractArchived  ContractState = "archived"
	ContractWrongCode ContractState = "runs other code"
)

// A ContractReport is a contract as the chain shows it.
type ContractReport struct {
	Name    string          `json:"name"`
	Address stellar.Address `json:"address"`
	Hash    string          `json:"hash"`
	State   ContractState   `json:"state"`
	// LedgersLeft is how long both its code and its instance will stay live.
	LedgersLeft uint32 `json:"ledgersLeft"`

	next *contractStep // nil if there is nothing to do
}

// A survey is the sponsor's account, its contracts and its settling accounts, all as of one ledger.
type survey struct {
	ledger          uint32
	account         *stellarrpc.Entry
	contracts       []ContractReport
	missingSettlers []stellar.Address
}

func (s *Sponsor) survey(ctx context.Context, atLeast uint32) (*survey, error) {
	keys := []xdr.LedgerKey{stellarrpc.AccountKey(s.account.address), stellarrpc.SettingKey(xdr.ConfigSettingIdConfigSettingStateArchival)}
	for _, c := range s.Contracts {
		keys = append(keys, s.deployment(c).Code.CodeKey(), stellar.InstanceKey(s.ContractAddress(c.Name)))
	}
	for _, settler := range s.settlers {
		keys = append(keys, stellarrpc.AccountKey(settler.address))
	}
	entries, ledger, err := s.rpc.AtLeast(atLeast).Entries(ctx, keys...)
	if err != nil {
		return nil, err
	}
	seen, life := &survey{ledger: ledger, account: entries[0]}, uint32(contractLife)
	if setting := entries[1]; setting != nil && setting.Data.ConfigSetting.StateArchivalSettings != nil {
		life = min(life, uint32(setting.Data.ConfigSetting.StateArchivalSettings.MaxEntryTtl)-1)
	}
	entries = entries[2:]
	for _, c := range s.Contracts {
		report := s.judgeContract(c, entries[0], entries[1], ledger, life)
		contractLedgersLeft.WithLabelValues(s.network.ID, c.Name).Set(float64(report.LedgersLeft))
		seen.contracts, entries = append(seen.contracts, report), entries[2:]
	}
	for i, settler := range s.settlers {
		if entries[i] == nil {
			seen.missingSettlers = append(seen.missingSettlers, settler.address)
		}
	}
	s.contracts.Store(seen)
	return seen, nil
}

// judgeContract reads a contract's two entries, either of which may be nil, and chooses what to do next.
func (s *Sponsor) judgeContract(c Contract, code, instance *stellarrpc.Entry, ledger, life uint32) ContractReport {
	deployment, address := s.deployment(c), s.ContractAddress(c.Name)
	report := ContractReport{Name: c.Name, Address: address, Hash: deployment.Code.String(), State: ContractMissing}
	keys := []xdr.LedgerKey{deployment.Code.CodeKey(), stellar.InstanceKey(address)}
	var archived []xdr.LedgerKey
	for i, entry := range []*stellarrpc.Entry{code, instance} {
		if entry != nil && ledgersLeft(entry, ledger) == 0 {
			archived = append(archived, keys[i])
		}
	}
	switch {
	case instance != nil && !deployment.Code.RunBy(instance.Data):
		report.State = ContractWrongCode
	case archived != nil:
		if report.next = restoreStep(c, archived); instance != nil {
			report.State = ContractArchived
		}
	case code == nil:
		report.next = uploadStep(c)
	case instance == nil:
		report.next = createStep(c, deployment)
	default:
		report.State, report.LedgersLeft = ContractLive, min(ledgersLeft(code, ledger), ledgersLeft(instance, ledger))
		if report.LedgersLeft < life/3*2 {
			report.next = extendStep(c, keys, life)
		}
	}
	return report
}

func ledgersLeft(entry *stellarrpc.Entry, ledger uint32) uint32 {
	if entry.LiveUntil == nil {
		return 0
	}
	return *entry.LiveUntil - min(*entry.LiveUntil, ledger)
}

// steps returns what there is to do next for each contract, and for the settling accounts.
func (seen *survey) steps(mayDeploy bool) (steps []*contractStep) {
	inUse := false
	for _, c := range seen.contracts {
		if c.State == ContractMissing && !mayDeploy {
			continue
		}
		if inUse = true; c.next != nil {
			steps = append(steps, c.next)
		}
	}
	if inUse && seen.missingSettlers != nil {
		steps = append(steps, openSettlersStep(seen.missingSettlers))
	}
	return steps
}

// ReportContracts reads the contracts from the chain, and sends nothing.
func (s *Sponsor) ReportContracts(ctx context.Context) ([]ContractReport, error) {
	if len(s.Contracts) == 0 {
		return nil, nil
	}
	seen, err := s.survey(ctx, 0)
	if err != nil {
		return nil, err
	}
	return seen.contracts, nil
}

// Finding judges a contract.
func (c ContractReport) Finding(network stellar.Network) Finding {
	f := Finding{Name: c.Name + " contract", Detail: fmt.Sprintf("%s: %s", c.Address, c.State)}
	deploy := "Run `souk contracts deploy --network " + network.Name() + "`."
	switch days := c.LedgersLeft / LedgersPerDay; {
	case c.State == ContractWrongCode:
		f.Advice = "The sponsor's key has deployed other code there. Unless you did that, the key has leaked: replace the sponsor."
	case c.State != ContractLive:
		f.Advice = deploy
	default:
		if f.Detail += fmt.Sprintf(" for %d more days", days); c.next != nil && days < 14 {
			f.Advice = "A running facilitator extends it, if CONTRACT_XLM_PER_DAY and the sponsor's balance allow. " + deploy
		}
	}
	return f
}
