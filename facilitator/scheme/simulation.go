package scheme

import (
	"errors"
	"fmt"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// Resources returns the footprint and fee from a simulation that passed.
func Resources(simulation *protocol.SimulateTransactionResponse) (xdr.SorobanTransactionData, error) {
	var data xdr.SorobanTransactionData
	if simulation.RestorePreamble != nil {
		return data, Refuse(x402.CodeArchivedState, "State that the transfer needs is archived. Restore it, then pay again.")
	}
	if err := stellar.Decode64(simulation.TransactionDataXDR, &data); err != nil {
		return data, fmt.Errorf("decode the simulation's resources: %w", err)
	}
	data.ResourceFee = max(data.ResourceFee, xdr.Int64(simulation.MinResourceFee))
	if data.ResourceFee < 0 || data.ResourceFee >= 1<<62 {
		return data, errors.New("the simulation's fee is out of range")
	}
	return data, nil
}
