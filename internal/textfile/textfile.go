// Package textfile reads small text files as editors and shells on any system save them.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the normalized content of a file of at most maxBytes.
func Read(path string, maxBytes int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > maxBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", path, maxBytes)
	}
	if data, err = Normalize(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// Normalize turns UTF-8, or UTF-16 with a byte order mark, into UTF-8 without a mark and with LF line ends.
func Normalize(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("it holds binary data, or UTF-16 without a byte order mark: save it as UTF-8")
	}
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	for i, line := range bytes.Split(data, []byte("\n")) {
		// The decoder leaves a RuneError in place of what it could not read.
		if bytes.ContainsRune(line, utf8.RuneError) {
			return nil, fmt.Errorf("line %d is not UTF-8: save the file as UTF-8", i+1)
		}
	}
	return bytes.TrimLeft(data, "\ufeff"), nil
}
