package audit

import (
	"context"
	"errors"
	"math/bits"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/souk402/souk/bazaar/logformat"
)

// A frontier is a Merkle tree reduced to the latest complete subtree of each
// height. Those are the only hashes that tlog reads to extend it, or to find its root.
type frontier struct {
	size   int64
	latest [64]tlog.Hash
}

func (f *frontier) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		level, _ := tlog.SplitStoredHashIndex(index)
		hashes[i] = f.latest[level]
	}
	return hashes, nil
}

func (f *frontier) add(leaf logformat.Hash) {
	hashes, _ := tlog.StoredHashesForRecordHash(f.size, tlog.Hash(leaf), f) // fails only if ReadHashes does
	copy(f.latest[:], hashes)
	f.size++
}

func (f *frontier) root() logformat.Hash {
	root, _ := tlog.TreeHash(f.size, f) // fails only if ReadHashes does
	return logformat.Hash(root)
}

// frontierAt fetches the frontier of the log's first entries. It is the audit path of the next
// entry in the tree that ends with it. Nothing is proved until a root made from it has been.
func (a *auditor) frontierAt(ctx context.Context, size int64) (*frontier, error) {
	var path logformat.Proof
	if err := a.get(ctx, &path, "/discovery/log/inclusion?index=%d&size=%d", size, size+1); err != nil {
		return nil, err
	}
	if len(path.Hashes) != bits.OnesCount64(uint64(size)) {
		return nil, errors.New("the service gave an audit path of the wrong length")
	}
	f, heights := &frontier{size: size}, uint64(size)
	for _, hash := range path.Hashes {
		f.latest[bits.TrailingZeros64(heights)] = tlog.Hash(hash)
		heights &= heights - 1
	}
	return f, nil
}
