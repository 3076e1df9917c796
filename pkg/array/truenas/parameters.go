package truenas

import (
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/lunar-csi/lunar/pkg/array"
)

const (
	keyThick       = "thick"
	keyBlockSize   = "volblocksize"
	keyDescription = "description"
	keyCompression = "compression"
	keySync        = "sync"
	keyDedupe      = "dedupe"
)

var choices = map[string][]string{
	keyThick:       {"true", "false"},
	keyDedupe:      {"true", "false"},
	keyBlockSize:   {"4k", "8k", "16k", "32k", "64k", "128k"},
	keyCompression: {"inherit", "off", "lz4", "zstd", "gzip"},
	keySync:        {"inherit", "standard", "always", "disabled"},
}

// tunables are the settings of a zvol that can change, as the API spells them.
type tunables struct {
	Comments      *string `json:"comments,omitempty"`
	Compression   string  `json:"compression,omitempty"`
	Sync          string  `json:"sync,omitempty"`
	Deduplication string  `json:"deduplication,omitempty"`
}

type parameters struct {
	tunables
	thick     bool
	blockSize string
}

func parseParameters(values map[string]string, allowed []string) (p parameters, err error) {
	chosen := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		value := strings.ToLower(strings.TrimSpace(values[key]))
		switch {
		case !slices.Contains(allowed, key):
			return p, array.Errorf(array.ErrInvalid, "parameter %.64q cannot be set here: want one of %s", key, strings.Join(allowed, ", "))
		case key == keyDescription:
			if err := p.describe(values[key]); err != nil {
				return p, err
			}
		case !slices.Contains(choices[key], value):
			return p, array.Errorf(array.ErrInvalid, "%s is %.64q: want one of %s", key, values[key], strings.Join(choices[key], ", "))
		}
		chosen[key] = strings.ToUpper(value)
	}
	p.Compression, p.Sync, p.blockSize, p.thick = chosen[keyCompression], chosen[keySync], chosen[keyBlockSize], chosen[keyThick] == "TRUE"
	p.Deduplication = map[string]string{"TRUE": "ON", "FALSE": "OFF"}[chosen[keyDedupe]]
	return p, nil
}

func (p *parameters) describe(text string) error {
	if length := utf8.RuneCountInString(text); length > maxValueLength {
		return array.Errorf(array.ErrInvalid, "%s has %d characters, and TrueNAS stores %d", keyDescription, length, maxValueLength)
	}
	p.Comments = &text
	return nil
}
