package logformat

import (
	"crypto/rand"
	"crypto/sha256"
	"strings"
	"testing"
	"time"

	"golang.org/x/mod/sumdb/note"
)

// Leaves are hashed for ever, so their bytes must never change.
func TestLeafBytesAndHash(t *testing.T) {
	record := Record{
		Listing: "a", Network: "stellar:testnet", Version: 1, Cause: "quarantine", Owner: "G", Trust: "settled", State: "quarantined",
		CreatedAt: time.Date(2026, 9, 1, 14, 0, 0, 120_999_999, time.FixedZone("", 7200)),
		Evidence:  Evidence{Origin: &Origin{Status: 404}, Reason: "<é>"},
	}
	want := `{"cause":"quarantine","contentDigest":"` + strings.Repeat("0", 64) + `","createdAt":"2026-09-01T12:00:00.12Z",` +
		`"evidence":{"origin":{"status":404},"reason":"<é>"},"listing":"a","network":"stellar:testnet","owner":"G",` +
		`"state":"quarantined","trust":"settled","version":1}`
	leaf, err := record.Leaf()
	if err != nil || string(leaf) != want {
		t.Fatalf("got %s, %v\nwant %s", leaf, err, want)
	}
	if LeafHash(leaf) != sha256.Sum256([]byte("\x00"+want)) {
		t.Error("the leaf hash is not RFC 6962's")
	}
}

func TestOpenCheckpoint(t *testing.T) {
	newKey := func() (note.Signer, string) {
		private, public, _ := note.GenerateKey(rand.Reader, "log")
		signer, _ := note.NewSigner(private)
		return signer, public
	}
	signer, key := newKey()
	want := Checkpoint{Epoch: 2, Size: 7, Root: Digest(nil)}
	signed, _ := want.Sign(signer)
	if got, err := OpenCheckpoint(signed, key); err != nil || got != want {
		t.Fatalf("got %v, %v", got, err)
	}
	if _, other := newKey(); opens(signed, other) {
		t.Error("it opens under another key of the same name")
	}
	if opens(strings.Replace(signed, "\n7\n", "\n8\n", 1), key) {
		t.Error("it opens with another size")
	}
	for _, edit := range [][2]string{
		{"log/2", "other/2"}, {"log/2", "2"}, {"log/2", "log/0"}, {"\n7\n", "\n07\n"}, {"\n7\n", "\n-7\n"},
		{"\n7\n", "\n9223372036854775807\n"}, {"=\n", "=\nmore\n"},
	} {
		malformed, _ := note.Sign(&note.Note{Text: strings.Replace(want.text("log"), edit[0], edit[1], 1)}, signer)
		if opens(string(malformed), key) {
			t.Errorf("it opens with %q in place of %q", edit[1], edit[0])
		}
	}
}

func opens(signed, key string) bool {
	_, err := OpenCheckpoint(signed, key)
	return err == nil
}
