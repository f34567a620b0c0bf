package x402

import (
	"testing"

	"github.com/go-json-experiment/json"
)

func TestADemandIsReadAsJavaScriptReadsIt(t *testing.T) {
	const option = `{"scheme":"exact","network":"n","asset":"a","payTo":"p","amount":"1","maxTimeoutSeconds":5,"extra":{"half":"\ud83d"},"v1":["\ud83d"]}`
	demand, err := ReadDemand([]byte(`{"x402Version":1,"x402Version":2,"error":{},"resource":{"tags":"Mar` + "\xe9" + `es"},"accepts":[7,{"amount":1},` + option + `]}`))
	if err != nil || demand.Version != 2 || string(demand.Resource) != "{\"tags\":\"Mar\uFFFDes\"}" {
		t.Fatalf("got %+v, %v", demand, err)
	}
	if echoed, err := json.Marshal(demand.Options(), Lenient); string(echoed) != "["+option+"]" {
		t.Errorf("the options are echoed as %s, %v", echoed, err)
	}
	for _, bad := range []string{``, `[]`, `null`, `{"x402Version":2}`, `{"accepts":null}`, `{"accepts":{}}`, `{"x402Version":"2","accepts":[]}`} {
		if _, err := ReadDemand([]byte(bad)); err == nil {
			t.Errorf("%s was read as a demand", bad)
		}
	}
	if _, err := ReadDemand([]byte(`{"accepts":[]}`)); err != nil {
		t.Errorf("a demand with no option: %v", err)
	}
}
