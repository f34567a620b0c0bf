package contract

import (
	"crypto/sha256"
	"testing"

	"github.com/souk402/souk/sdk/channel"
)

func TestBuyersKnowThisCode(t *testing.T) {
	if hash := sha256.Sum256(Wasm); hash != channel.Code {
		t.Errorf("the Wasm's hash is %x, and channel.Code is %s", hash, channel.Code)
	}
}
