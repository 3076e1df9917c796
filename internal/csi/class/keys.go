package class

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/lunar-csi/lunar/internal/fleet"
)

const (
	kubernetesPrefix = "csi.storage.k8s.io/"
	// maxBytes is the CSI spec's bound on a map.
	maxBytes = 4 << 10

	unknownParameter = "unknown parameter"
	nearestValid     = "the nearest valid one is"
)

var mistyped = regexp.MustCompile(`^` + unknownParameter + ` "([-\w]+)" .*` + nearestValid + ` "([-\w]+)"`)

// Mistyped reads an unknown key, and the one that may have been meant, back from the text of an error of [Parse].
// It finds only keys that are safe in a shell command.
func Mistyped(refusal string) (key, meant string, found bool) {
	match := mistyped.FindStringSubmatch(refusal)
	if match == nil {
		return "", "", false
	}
	return match[1], match[2], true
}

func checkSize(classes ...map[string]string) error {
	for _, values := range classes {
		size := 0
		for key, value := range values {
			size += len(key) + len(value)
		}
		if size > maxBytes {
			return fmt.Errorf("the parameters take %d bytes: the most is %d", size, maxBytes)
		}
	}
	return nil
}

// ownKeys returns a copy without the keys that Kubernetes adds.
func ownKeys(values map[string]string) map[string]string {
	own := map[string]string{}
	for key, value := range values {
		if !strings.HasPrefix(key, kubernetesPrefix) {
			own[key] = value
		}
	}
	return own
}

// respellFSType takes the key in any letter case, as Kubernetes' provisioner does.
func respellFSType(parameters map[string]string) error {
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(parameters)), func(key string) bool { return !strings.EqualFold(key, keyFSType) })
	if len(keys) > 1 {
		return fmt.Errorf("parameters %s and %s are the same one: remove either", keys[0], keys[1])
	}
	for _, key := range keys {
		value := parameters[key]
		delete(parameters, key)
		parameters[keyFSType] = value
	}
	return nil
}

func pick(values map[string]string, keys []string) map[string]string {
	picked := map[string]string{}
	for _, key := range keys {
		if value, ok := values[key]; ok {
			picked[key] = value
		}
	}
	return picked
}

// arraysThatTake narrows arrays to those that know every key. Where none is left, it says why.
func arraysThatTake(arrays []*fleet.Array, parameters, mutable map[string]string) ([]*fleet.Array, error) {
	var taking []*fleet.Array
	var allKeys, allMutableKeys []string
	for _, a := range arrays {
		traits := a.Backend.Traits()
		keys := slices.Concat(commonKeys, traits.Parameters, traits.MutableParameters)
		if len(unknownKeys(parameters, keys)) == 0 && len(unknownKeys(mutable, traits.MutableParameters)) == 0 {
			taking = append(taking, a)
		}
		allKeys, allMutableKeys = append(allKeys, keys...), append(allMutableKeys, traits.MutableParameters...)
	}
	if len(taking) > 0 {
		return taking, nil
	}
	names := fleet.Names(arrays)
	if unknown := unknownKeys(parameters, allKeys); len(unknown) > 0 {
		return nil, fmt.Errorf("%s %.64q for array %s: %s", unknownParameter, unknown[0], names, advice(unknown[0], allKeys))
	}
	if unknown := unknownKeys(mutable, allMutableKeys); len(unknown) > 0 {
		return nil, fmt.Errorf("unknown mutable parameter %.64q for array %s: %s", unknown[0], names, advice(unknown[0], allMutableKeys))
	}
	return nil, fmt.Errorf("no one array of %s takes all these parameters: keep to those of one type of array", names)
}

func unknownKeys(values map[string]string, known []string) []string {
	return sets.List(sets.KeySet(values).Delete(known...))
}

func advice(key string, known []string) string {
	key = strings.ToLower(key)
	switch {
	case key == "fstype":
		return "a volume keeps its filesystem, so set that in the StorageClass"
	case len(known) == 0:
		return "it cannot modify volumes"
	}
	nearest := slices.MinFunc(known, func(a, b string) int {
		return editDistance(key, strings.ToLower(a)) - editDistance(key, strings.ToLower(b))
	})
	return fmt.Sprintf("%s %q", nearestValid, nearest)
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
