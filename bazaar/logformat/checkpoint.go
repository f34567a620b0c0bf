package logformat

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// A Checkpoint is the log's signed statement of all it holds.
type Checkpoint struct {
	Epoch int   `json:"epoch"`
	Size  int64 `json:"size"`
	Root  Hash  `json:"root"`
}

// Sign returns the checkpoint as a signed note. The epoch is part of the origin
// line, so that one origin never signs two trees that disagree.
func (c Checkpoint) Sign(signer note.Signer) (string, error) {
	signed, err := note.Sign(&note.Note{Text: c.text(signer.Name())}, signer)
	if err != nil {
		return "", fmt.Errorf("sign checkpoint: %w", err)
	}
	return string(signed), nil
}

func (c Checkpoint) text(keyName string) string {
	return fmt.Sprintf("%s/%d\n%d\n%s\n", keyName, c.Epoch, c.Size, base64.StdEncoding.EncodeToString(c.Root[:]))
}

// OpenCheckpoint reads a signed note, if the verifier key signed it.
func OpenCheckpoint(signed, key string) (Checkpoint, error) {
	verifier, err := note.NewVerifier(key)
	if err != nil {
		return Checkpoint{}, fmt.Errorf("read the log's key: %w", err)
	}
	opened, err := note.Open([]byte(signed), note.VerifierList(verifier))
	if err != nil {
		return Checkpoint{}, fmt.Errorf("check the checkpoint's signature: %w", err)
	}
	lines := strings.Split(opened.Text, "\n")
	if len(lines) != 4 {
		return Checkpoint{}, errMalformedCheckpoint
	}
	epoch, epochErr := strconv.Atoi(strings.TrimPrefix(lines[0], verifier.Name()+"/"))
	size, sizeErr := strconv.ParseInt(lines[1], 10, 64)
	root, rootErr := tlog.ParseHash(lines[2])
	c := Checkpoint{Epoch: epoch, Size: size, Root: Hash(root)}
	if errors.Join(epochErr, sizeErr, rootErr) != nil || epoch < 1 || size < 0 || size > maxSize || c.text(verifier.Name()) != opened.Text {
		return Checkpoint{}, errMalformedCheckpoint
	}
	return c, nil
}

// maxSize keeps sizes exact in JSON, and the tree arithmetic from overflowing.
const maxSize = 1 << 53

var errMalformedCheckpoint = errors.New("the signed note is not a checkpoint")
