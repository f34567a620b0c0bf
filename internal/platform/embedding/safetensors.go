package embedding

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"

	"github.com/go-json-experiment/json"
)

const (
	headerLengthBytes = 8
	maxHeaderBytes    = 1 << 20
	bfloatBytes       = 2
)

// A tensor is a table of bfloat16 values that stays in its file until read.
type tensor struct {
	data *io.SectionReader
}

// read fills values, starting from the value at position first.
func (t tensor) read(values []float32, first int) error {
	var buffer [Dimensions * bfloatBytes]byte
	for ; len(values) > 0; values, first = values[Dimensions:], first+Dimensions {
		if _, err := t.data.ReadAt(buffer[:], int64(first)*bfloatBytes); err != nil {
			return fmt.Errorf("read the model's weights: %w", err)
		}
		for i := range Dimensions {
			values[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(buffer[i*bfloatBytes:])) << 16)
		}
	}
	return nil
}

// readTensors finds the bfloat16 tensors of a safetensors file, by name.
func readTensors(file io.ReaderAt) (map[string]tensor, error) {
	var length int64
	if err := binary.Read(io.NewSectionReader(file, 0, headerLengthBytes), binary.LittleEndian, &length); err != nil {
		return nil, fmt.Errorf("header: %w", err)
	}
	if length < 0 || length > maxHeaderBytes {
		return nil, fmt.Errorf("it is not a safetensors file: the header claims %d bytes", length)
	}
	var header map[string]struct {
		Type    string   `json:"dtype"`
		Offsets [2]int64 `json:"data_offsets"`
	}
	if err := json.UnmarshalRead(io.NewSectionReader(file, headerLengthBytes, length), &header); err != nil {
		return nil, fmt.Errorf("header: %w", err)
	}
	tensors := make(map[string]tensor, len(header))
	for name, entry := range header {
		if entry.Type == "BF16" {
			start, end := entry.Offsets[0], entry.Offsets[1]
			tensors[name] = tensor{io.NewSectionReader(file, headerLengthBytes+length+start, end-start)}
		}
	}
	return tensors, nil
}
