package prepaid

import (
	"context"
	"strings"
	"testing"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
)

func TestABlockedAccountSellsNothingAndKeepsItsMoney(t *testing.T) {
	var blocked []string
	w := newWorld(t, liveChain, func(w *world) {
		w.config.Blocked = must(access.NewBlocklist(t.Context(), func(context.Context) ([]string, error) { return blocked, nil }))
	})
	w.startFacilitator()
	w.startSender()
	consumer, seller := w.newUser(dollar), w.openTool(mcpbilling.ProtocolJSONRPC, bareEcho)
	w.call(consumer, echoCall).want(200)
	w.get(mcpbilling.Path+"/tools", consumer.consumer).want(200, `"echo"`)
	issued := w.authorize(consumer, seller, "0.10")

	blocked = []string{seller.address}
	w.check(w.config.Blocked.Refresh(t.Context()))
	w.call(consumer, echoCall).want(403, "blocked")
	w.post(mcpbilling.Path+"/meter", consumer.consumer, object{"tool_name": "echo"}).want(403, "blocked")
	w.get(mcpbilling.Path+"/tools", consumer.consumer).want(200, `"tools":[]`)
	w.put("/tools/another", seller.provider, "{}").want(403, "blocked")
	w.post(a2a.RegistryPath+"/authorize", consumer.Bearer, object{"target_agent_did": seller.did, "amount": "0.10"}).want(403, "blocked")
	if _, err := seller.Deposit(t.Context(), "0.10"); err == nil || !strings.Contains(err.Error(), "blocked") {
		t.Errorf("a deposit gave %v", err)
	}

	w.settle(consumer, issued, true).want(200)
	before := w.onChain(seller.address)
	w.post(withdrawalsPath, seller.Bearer, object{"amount": "0.125"}).want(202)
	w.awaitWithdrawal(seller, `"transaction":"`)
	if paid := w.onChain(seller.address) - before; paid != 125*dollar/1000 {
		t.Errorf("the blocked account withdrew %d", paid)
	}
}
