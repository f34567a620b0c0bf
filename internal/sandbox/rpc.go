package sandbox

import (
	"cmp"
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
)

const (
	maxKeys = 200
	// A node further behind than this calls itself unhealthy.
	maxHealthyLag = 30 * time.Second
	// Fee statistics cover this many ledgers.
	sorobanFeeWindow = 50
	classicFeeWindow = 10
)

type method func(v *view, params jsontext.Value) (any, *rpcError)

var methods = map[string]method{
	protocol.GetHealthMethodName:           handle((*view).getHealth),
	protocol.GetNetworkMethodName:          handle((*view).getNetwork),
	protocol.GetLatestLedgerMethodName:     handle((*view).getLatestLedger),
	protocol.GetLedgerEntriesMethodName:    handle((*view).getLedgerEntries),
	protocol.GetFeeStatsMethodName:         handle((*view).getFeeStats),
	protocol.SimulateTransactionMethodName: handle((*view).simulateTransaction),
	protocol.SendTransactionMethodName:     handle((*view).sendTransaction),
	protocol.GetTransactionMethodName:      handle((*view).getTransaction),
	protocol.GetTransactionsMethodName:     handle((*view).getTransactions),
	protocol.GetEventsMethodName:           handle((*view).getEvents),
}

func handle[Params, Result any](answer func(*view, Params) (Result, *rpcError)) method {
	return func(v *view, raw jsontext.Value) (any, *rpcError) {
		var params Params
		var common struct {
			Format string `json:"xdrFormat"`
		}
		if err := cmp.Or(json.Unmarshal(raw, &params), json.Unmarshal(raw, &common)); len(raw) > 0 && err != nil {
			return nil, rpcErrorf(rpcInvalidParams, "invalid parameters: %v", err)
		}
		if common.Format != "" && common.Format != protocol.FormatBase64 {
			return nil, rpcErrorf(rpcInvalidParams, "the sandbox serves only xdrFormat base64")
		}
		return answer(v, params)
	}
}

func (v *view) dispatch(call rpcCall) (any, *rpcError) {
	answer, known := methods[call.Method]
	sends := call.Method == protocol.SendTransactionMethodName
	switch {
	case call.Version != "2.0":
		return nil, rpcErrorf(rpcInvalidRequest, "invalid version marker")
	case !known:
		return nil, rpcErrorf(rpcNoMethod, "method not found")
	case v.fault == Overloaded && !sends && call.Method != protocol.SimulateTransactionMethodName:
		return nil, rpcErrorf(rpcSystem, "rpc queue for %s surpassed queue limit of 1000 requests", call.Method)
	}
	lock := v.mu.RLocker()
	if sends {
		lock = &v.mu
	}
	lock.Lock()
	defer lock.Unlock()
	v.applyLag()
	result, failure := answer(v, call.Params)
	if v.fault == TimedOut {
		return nil, rpcErrorf(rpcTimeout, "request exceeded processing limit threshold")
	}
	return result, failure
}

func (v *view) getHealth(struct{}) (*protocol.GetHealthResponse, *rpcError) {
	if lag := v.latest().ClosedAt.Sub(v.newest().ClosedAt); lag > maxHealthyLag {
		return nil, rpcErrorf(rpcInternal, "latency (%s) since last known ledger closed is too high (>%s)", lag.Round(time.Second), maxHealthyLag)
	}
	return &protocol.GetHealthResponse{
		Status:       "healthy",
		LatestLedger: v.newest().Sequence, LatestLedgerCloseTime: v.newest().ClosedAt.Unix(),
		OldestLedger: v.oldest().Sequence, OldestLedgerCloseTime: v.oldest().ClosedAt.Unix(),
		LedgerRetentionWindow: v.config.Retention,
	}, nil
}

func (v *view) getNetwork(struct{}) (*protocol.GetNetworkResponse, *rpcError) {
	response := &protocol.GetNetworkResponse{Passphrase: v.config.Passphrase, ProtocolVersion: protocolVersion}
	if !v.isPubnet() {
		response.FriendbotURL = v.origin + "/friendbot"
	}
	return response, nil
}

func (v *view) getLatestLedger(struct{}) (*protocol.GetLatestLedgerResponse, *rpcError) {
	l := v.newest()
	return &protocol.GetLatestLedgerResponse{
		Hash: hex.EncodeToString(l.hash[:]), ProtocolVersion: protocolVersion, Sequence: l.Sequence, LedgerCloseTime: l.ClosedAt.Unix(),
		LedgerHeader: ledger.Base64(new(l.header())), LedgerMetadata: ledger.Base64(new(l.closeMeta())),
	}, nil
}

func (v *view) getLedgerEntries(request protocol.GetLedgerEntriesRequest) (*protocol.GetLedgerEntriesResponse, *rpcError) {
	if len(request.Keys) > maxKeys {
		return nil, rpcErrorf(rpcInvalidParams, "key count (%d) exceeds maximum supported (%d)", len(request.Keys), maxKeys)
	}
	if len(request.Keys) == 0 {
		return nil, rpcErrorf(rpcInternal, "could not query captive core: no keys specified in request")
	}
	response := &protocol.GetLedgerEntriesResponse{LatestLedger: v.newest().Sequence}
	for i, text := range request.Keys {
		var key xdr.LedgerKey
		if xdr.SafeUnmarshalBase64(text, &key) != nil {
			return nil, rpcErrorf(rpcInvalidParams, "cannot unmarshal key value %s at index %d", text, i)
		}
		if slices.Contains(request.Keys[:i], text) {
			return nil, rpcErrorf(rpcInternal, "could not query captive core: http request failed with non-200 status code (404)")
		}
		if key.Ttl != nil {
			return nil, rpcErrorf(rpcInvalidParams, "ledger ttl entries cannot be queried directly")
		}
		entry := v.Get(ledger.IDOf(key))
		if entry == nil || entry.Temporary() && entry.Expired(response.LatestLedger) {
			continue
		}
		result := protocol.LedgerEntryResult{
			KeyXDR: text, DataXDR: ledger.Base64(&entry.Data), ExtensionXDR: ledger.Base64(&entry.Ext),
			LastModifiedLedger: uint32(entry.LastModifiedLedgerSeq),
		}
		if entry.Expired(response.LatestLedger) {
			result.LiveUntilLedgerSeq = new(uint32)
		} else if entry.LiveUntil != 0 {
			result.LiveUntilLedgerSeq = &entry.LiveUntil
		}
		response.Entries = append(response.Entries, result)
	}
	return response, nil
}

func (v *view) getFeeStats(struct{}) (*protocol.GetFeeStatsResponse, *rpcError) {
	return &protocol.GetFeeStatsResponse{
		SorobanInclusionFee: v.feeDistribution(sorobanFeeWindow, contractLane),
		InclusionFee:        v.feeDistribution(classicFeeWindow, classicLane),
		LatestLedger:        v.newest().Sequence,
	}, nil
}

// feeDistribution summarizes the inclusion fees charged: per operation for classic transactions, and per transaction
// for contract calls. A fee bump pays for one more operation than is counted, so it appears above the ledger's rate.
func (v *view) feeDistribution(window int, lane lane) protocol.FeeDistribution {
	ledgers := v.seen[max(0, len(v.seen)-window):]
	var fees []uint64
	for _, l := range ledgers {
		if lane == contractLane && l.forcedSurge {
			fees = append(fees, slices.Repeat([]uint64{uint64(l.rates[lane])}, fullLedger)...)
		}
		for _, r := range l.records {
			if r.lane == lane {
				fees = append(fees, uint64(r.statsFee))
			}
		}
	}
	return distribution(fees, len(ledgers))
}

// fullLedger is about how many transfers a ledger holds.
const fullLedger = 245

func distribution(fees []uint64, ledgers int) protocol.FeeDistribution {
	if len(fees) == 0 {
		return protocol.FeeDistribution{}
	}
	slices.Sort(fees)
	counts := map[uint64]int{}
	for _, fee := range fees {
		counts[fee]++
	}
	mode := slices.MaxFunc(slices.Sorted(maps.Keys(counts)), func(a, b uint64) int { return counts[a] - counts[b] })
	rank := func(percent int) uint64 { return fees[(percent*len(fees)+99)/100-1] }
	return protocol.FeeDistribution{
		Min: fees[0], Max: rank(100), Mode: mode,
		P10: rank(10), P20: rank(20), P30: rank(30), P40: rank(40), P50: rank(50), P60: rank(60),
		P70: rank(70), P80: rank(80), P90: rank(90), P95: rank(95), P99: rank(99),
		TransactionCount: uint32(len(fees)), LedgerCount: uint32(ledgers),
	}
}
