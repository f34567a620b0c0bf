package seller

import (
	"testing"

	"github.com/souk402/souk/sdk/stellar"
)

func TestAChargeIsReadAsProgramsPrintIt(t *testing.T) {
	s := newSeller(t, new(credulous))
	for text, want := range map[string]string{
		"0.003": "30000", ".003": "30000", "0": "0", "0.0": "0", "2": "20000000", "010": "100000000",
		"4e-05": "400", "4.0E-5": "400", "0.00001845": "185", "0.0030000000000000005": "30001", "1e-300": "1",
		"": "<nil>", "-1": "<nil>", "NaN": "<nil>", "1/3": "<nil>", "0x10": "<nil>", "0,5": "<nil>", "1e999999": "<nil>",
	} {
		sale := &Sale{seller: s}
		if err := sale.Charge(text); sale.charge.String() != want || (err != nil) != (want == "<nil>") {
			t.Errorf("%q: got %v, %v; want %s", text, sale.charge, err, want)
		}
	}
}

func FuzzCharge(f *testing.F) {
	f.Add("0.003")
	f.Add("4e-05")
	s := newSeller(f, new(credulous))
	f.Fuzz(func(t *testing.T, text string) {
		sale := &Sale{seller: s}
		if sale.Charge(text) == nil && sale.charge.Sign() < 0 {
			t.Errorf("%q is negative", text)
		}
		if exact, err := stellar.ParseUnits(text, stellar.ClassicDecimals); err == nil && sale.charge.String() != exact.String() {
			t.Errorf("%q is %v, want %v", text, sale.charge, exact)
		}
	})
}
