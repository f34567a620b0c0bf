package discovery

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"slices"
	"time"
)

// A cursor holds all of its own state, so any replica can continue it. It gives access only to what
// is public, so a checksum protects it well enough, and replicas need no shared signing key.
const (
	maxCursorLength = 512
	checksumSize    = 8
	cursorLifetime  = 15 * time.Minute

	// maxRecent is how many key prefixes fit in a cursor.
	maxRecent     = 120
	keyPrefixSize = 3
)

var cursorEncoding = base64.RawURLEncoding.Strict()

// encodeCursor encodes a cursor's state for use in the given scope only.
func encodeCursor(scope string, state []byte) string {
	return cursorEncoding.EncodeToString(append(state, checksum(scope, state)...))
}

func decodeCursor(scope, cursor string) (state []byte, ok bool) {
	if len(cursor) > maxCursorLength {
		return nil, false
	}
	raw, err := cursorEncoding.DecodeString(cursor)
	if err != nil || len(raw) < checksumSize {
		return nil, false
	}
	state, sum := raw[:len(raw)-checksumSize], raw[len(raw)-checksumSize:]
	return state, bytes.Equal(sum, checksum(scope, state))
}

func checksum(scope string, state []byte) []byte {
	sum := sha256.Sum256(slices.Concat([]byte(scope), []byte{0}, state))
	return sum[:checksumSize]
}

// A position is a place in the listing order, and means the same under any filter.
const positionScope = "position"

func (p position) cursor() string {
	return encodeCursor(positionScope, append(binary.BigEndian.AppendUint64(nil, uint64(p.published)), p.key[:]...))
}

func parsePosition(cursor string) (position, bool) {
	state, ok := decodeCursor(positionScope, cursor)
	if !ok || len(state) != 8+len(resourceKey{}) {
		return position{}, false
	}
	return position{published: int64(binary.BigEndian.Uint64(state)), key: resourceKey(state[8:])}, true
}

// A keyPrefix is the start of a resource's key: enough to recognize it among one search's results.
type keyPrefix [keyPrefixSize]byte

// A searchProgress is what a search has shown so far.
//
// Ranks shift when the catalog changes or a replica ranks without the model,
// so an offset would skip and repeat. So the cursor names the most recent
// results by key prefix, and only counts the earlier ones, which no longer fit in it.
type searchProgress struct {
	earlier int
	recent  []keyPrefix
}

func (p searchProgress) shown() int { return p.earlier + len(p.recent) }

// unseen returns the results that no earlier page held.
func (p searchProgress) unseen(ranked []result) []result {
	ranked = slices.DeleteFunc(ranked, func(r result) bool { return slices.Contains(p.recent, keyPrefix(r.resource.key[:])) })
	return ranked[min(p.earlier, len(ranked)):]
}

func (p searchProgress) after(page []result) searchProgress {
	recent := slices.Clone(p.recent)
	for _, r := range page {
		recent = append(recent, keyPrefix(r.resource.key[:]))
	}
	excess := max(0, len(recent)-maxRecent)
	return searchProgress{earlier: p.earlier + excess, recent: recent[excess:]}
}

const progressHeaderSize = 8 + 2

func (p searchProgress) cursor(scope string, now time.Time) string {
	// Rounding keeps a page's ETag the same for a minute.
	expiry := now.Add(cursorLifetime + time.Minute).Truncate(time.Minute)
	state := binary.BigEndian.AppendUint64(nil, uint64(expiry.Unix()))
	state = binary.BigEndian.AppendUint16(state, uint16(p.earlier))
	for _, prefix := range p.recent {
		state = append(state, prefix[:]...)
	}
	return encodeCursor(scope, state)
}

func parseProgress(scope, cursor string, now time.Time) (searchProgress, error) {
	if cursor == "" {
		return searchProgress{}, nil
	}
	state, ok := decodeCursor(scope, cursor)
	if !ok || len(state) < progressHeaderSize || (len(state)-progressHeaderSize)%keyPrefixSize != 0 {
		return searchProgress{}, errInvalidCursor
	}
	if now.Unix() > int64(binary.BigEndian.Uint64(state)) {
		return searchProgress{}, errCursorExpired
	}
	p := searchProgress{earlier: int(binary.BigEndian.Uint16(state[8:]))}
	for prefix := range slices.Chunk(state[progressHeaderSize:], keyPrefixSize) {
		p.recent = append(p.recent, keyPrefix(prefix))
	}
	return p, nil
}
