package stellar

import "github.com/stellar/go-stellar-sdk/xdr"

// SymbolVal returns a symbol as a contract value.
func SymbolVal(symbol string) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvSymbol, Sym: new(xdr.ScSymbol(symbol))}
}

// BytesVal returns bytes as a contract value.
func BytesVal(data []byte) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvBytes, Bytes: new(xdr.ScBytes(data))}
}

// U32Val returns a number as a contract value.
func U32Val(n uint32) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvU32, U32: new(xdr.Uint32(n))}
}

// VecVal returns a vector as a contract value.
func VecVal(items ...xdr.ScVal) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvVec, Vec: new(new(xdr.ScVec(items)))}
}

// MapVal returns a map as a contract value. The host demands rising key order.
func MapVal(entries ...xdr.ScMapEntry) xdr.ScVal {
	return xdr.ScVal{Type: xdr.ScValTypeScvMap, Map: new(new(xdr.ScMap(entries)))}
}

// Field returns what a map value holds under a symbol, as contracts store structs.
func Field(value xdr.ScVal, name string) (xdr.ScVal, bool) {
	entries, ok := value.GetMap()
	if !ok || entries == nil {
		return xdr.ScVal{}, false
	}
	for _, entry := range *entries {
		if key, ok := entry.Key.GetSym(); ok && string(key) == name {
			return entry.Val, true
		}
	}
	return xdr.ScVal{}, false
}
