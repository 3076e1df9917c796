package blockcopy

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
)

var zeros [blockSize]byte

func isZero(block []byte) bool { return bytes.Equal(block, zeros[:len(block)]) }

// Summary tells one content from any other.
type Summary struct {
	Size int64 `json:"size"`
	// DataBytes counts the blocks that are not all zeros.
	DataBytes int64 `json:"dataBytes"`
	// Digest is "v1-" and the SHA-256 of those blocks, each after its offset. So empty space costs no hashing.
	Digest string `json:"digest"`
}

// Summer sums up what is written to it.
type Summer struct {
	sum     Summary
	hash    hash.Hash
	partial []byte
}

// NewSummer returns the Summer of no bytes.
func NewSummer() *Summer { return &Summer{hash: sha256.New()} }

// Write never fails.
func (s *Summer) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		piece := rest[:min(blockSize-len(s.partial), len(rest))]
		rest = rest[len(piece):]
		if len(piece) == blockSize {
			s.add(piece)
			continue
		}
		s.partial = append(s.partial, piece...)
		if len(s.partial) == blockSize {
			s.add(s.partial)
			s.partial = s.partial[:0]
		}
	}
	return len(data), nil
}

func (s *Summer) add(block []byte) {
	if !isZero(block) {
		s.hash.Write(binary.BigEndian.AppendUint64(nil, uint64(s.sum.Size)))
		s.hash.Write(block)
		s.sum.DataBytes += int64(len(block))
	}
	s.sum.Size += int64(len(block))
}

// Summary ends the content: nothing more may be written.
func (s *Summer) Summary() Summary {
	s.add(s.partial)
	s.partial = nil
	s.sum.Digest = fmt.Sprintf("v1-%x", s.hash.Sum(nil))
	return s.sum
}
