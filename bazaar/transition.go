package bazaar

import (
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/x402"
)

// A Transition is a listing's being published for an owner, or ceasing to be.
type Transition struct {
	Listing   uuid.UUID
	Version   int // that made it
	Published bool
	At        time.Time

	Network, Owner      string
	Kind                Kind
	Resource, Operation string
	Sender              x402.Sender // of the payment that made the listing
	// Code and Reason say why it was withdrawn, as the log does.
	Code, Reason string
}

// transitionsTo returns what the next version means for owners. A listing that changes hands is withdrawn for one and published for the other.
func (e *entry) transitionsTo(next snapshot, evidence logformat.Evidence, now time.Time) (transitions []Transition) {
	was, is, moved := e.exists() && e.state == Published, next.state == Published, e.owner != next.owner
	common := Transition{
		Listing: e.id, Version: e.version + 1, At: now,
		Network: e.network, Kind: e.kind, Resource: e.resource, Operation: e.operation, Sender: e.sender,
	}
	if was && (!is || moved) {
		withdrawn := common
		withdrawn.Owner, withdrawn.Code, withdrawn.Reason = e.owner, evidence.Code, evidence.Reason
		if moved {
			// The sender may be the new owner's by now.
			withdrawn.Sender, withdrawn.Code, withdrawn.Reason = "", string(CauseTransfer), "The listing has another owner now."
		}
		transitions = append(transitions, withdrawn)
	}
	if is && (!was || moved) {
		published := common
		published.Owner, published.Published = next.owner, true
		transitions = append(transitions, published)
	}
	return transitions
}
