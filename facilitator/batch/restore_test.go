package batch

import (
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
)

func TestTheWitnessIsToldOfEachSuccessAndNoOther(t *testing.T) {
	changeOf := func(id channel.CallID, token string, rule func(*entry) error) *change {
		return &change{attempt: &attempt{request: &request{Payload: channel.Payload{Voucher: channel.Voucher{CallID: id}}}, token: []byte(token)}, rule: rule}
	}
	look := func(*entry) error { return nil }
	old, fresh := channel.CallID{1}, channel.CallID{2}
	changes := []*change{
		changeOf(fresh, "first", func(e *entry) error { e.call = &call{collector: []byte("first")}; return nil }),
		changeOf(old, "repeat", look),
		changeOf(old, "stranger", look),
	}
	rows := lockAndRead(new(pgx.Batch), stellar.Testnet, changes, moment{})
	rows.calls[callKey{call: old}] = &call{collector: []byte("repeat")}
	for _, c := range changes {
		if err := rows.apply(c, moment{}); err != nil {
			t.Fatal(err)
		}
	}
	if !slices.Equal(rows.successes, []*attempt{changes[0].attempt, changes[1].attempt}) {
		t.Errorf("got %d successes, want the new one and the repeat", len(rows.successes))
	}
}
