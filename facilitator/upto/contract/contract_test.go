package contract

import (
	"crypto/sha256"
	"testing"

	"github.com/souk402/souk/sdk/upto"
)

func TestBuyersKnowThisCode(t *testing.T) {
	if hash := sha256.Sum256(Wasm); hash != upto.Code {
		t.Errorf("the Wasm's hash is %x, and upto.Code is %s", hash, upto.Code)
	}
}
