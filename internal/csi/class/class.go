// Package class reads the parameters of StorageClasses, VolumeAttributesClasses and snapshot classes.
package class

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

// The parameters of the temporary classes that an operator's commands make. Each names a claim, as NAMESPACE/NAME.
const (
	// KeyForClaim marks a volume that the command fills, with the claim that is to get it.
	KeyForClaim = "forClaim"
	// KeyOnlyClaim keeps every other claim from using the class, and so from its Secrets.
	KeyOnlyClaim = "onlyClaim"
)

const (
	keyArray             = "array"
	keyDescription       = "description"
	keyFSType            = "fsType"
	keyFormatBlankCopies = "formatBlankCopies"
	keyClaimName         = kubernetesPrefix + "pvc/name"
	keyClaimNamespace    = kubernetesPrefix + "pvc/namespace"
)

var (
	nodeKeys   = []string{csiargs.KeyMkfsOptions, csiargs.KeyMinPaths, csiargs.KeyEncryption}
	commonKeys = append([]string{keyArray, keyDescription, keyFSType, keyFormatBlankCopies, KeyForClaim, KeyOnlyClaim}, nodeKeys...)
)

// Class is what a StorageClass and a VolumeAttributesClass together ask of a new volume.
type Class struct {
	// Arrays are those that the class allows and that take all its parameters, in the config's order.
	Arrays                    []*fleet.Array
	Description               string
	ClaimNamespace, ClaimName string
	// Filled means that the volume gets its content from elsewhere, even if it is created empty.
	Filled bool

	values            map[string]string
	context           csiargs.VolumeContext
	formatBlankCopies bool
}

// Parse checks a class against the configured arrays. Mutable parameters beat ordinary ones.
func Parse(f *fleet.Fleet, parameters, mutable map[string]string) (Class, error) {
	if err := checkSize(parameters, mutable); err != nil {
		return Class{}, err
	}
	c := Class{ClaimNamespace: parameters[keyClaimNamespace], ClaimName: parameters[keyClaimName]}
	parameters, mutable = ownKeys(parameters), ownKeys(mutable)
	if err := respellFSType(parameters); err != nil {
		return Class{}, err
	}
	named, err := namedArrays(f, strings.TrimSpace(parameters[keyArray]))
	if err != nil {
		return Class{}, err
	}
	c.Arrays, err = arraysThatTake(named, parameters, mutable)
	if err != nil {
		return Class{}, err
	}
	c.values = parameters
	maps.Copy(c.values, mutable)
	c.Description = c.values[keyDescription]
	var boolErr, contextErr, fsTypeErr error
	c.formatBlankCopies, boolErr = parseBool(keyFormatBlankCopies, c.values[keyFormatBlankCopies])
	c.context, contextErr = csiargs.ParseVolumeContext(pick(c.values, nodeKeys))
	c.context.FSType, fsTypeErr = csiargs.ParseFSType(c.values[keyFSType])
	if err := cmp.Or(boolErr, contextErr, fsTypeErr, c.parseForClaim()); err != nil {
		return Class{}, err
	}
	return c, nil
}

func (c *Class) parseForClaim() error {
	// A question about capacity comes from no claim.
	if only := strings.TrimSpace(c.values[KeyOnlyClaim]); only != "" && c.ClaimName != "" && only != c.ClaimNamespace+"/"+c.ClaimName {
		return fmt.Errorf("the class is only for claim %.320q: use another", only)
	}
	text := strings.TrimSpace(c.values[KeyForClaim])
	if text == "" {
		return nil
	}
	namespace, name, _ := strings.Cut(text, "/")
	if namespace == "" || name == "" || strings.Contains(name, "/") {
		return fmt.Errorf("%s is %.64q: want NAMESPACE/NAME", KeyForClaim, text)
	}
	c.ClaimNamespace, c.ClaimName, c.Filled = namespace, name, true
	return nil
}

// VolumeContext returns what the node needs to know of a volume of this class.
func (c Class) VolumeContext(isCopy bool) csiargs.VolumeContext {
	context := c.context
	context.FormatIfBlank = isCopy && c.formatBlankCopies || !isCopy && !c.Filled
	return context
}

// BackendParameters returns the parameters that are the array's own.
func (c Class) BackendParameters(traits array.Traits) map[string]string {
	return pick(c.values, slices.Concat(traits.Parameters, traits.MutableParameters))
}

// Digest sums up the class and the ID of a volume's source, if any. Arrays store it.
func (c Class) Digest(source string) string {
	// Strings and maps of them always encode, and keys come out sorted.
	encoded, _ := json.Marshal(struct {
		Parameters map[string]string `json:"parameters"`
		Source     string            `json:"source"`
	}{c.values, source})
	sum := sha256.Sum256(encoded)
	return fmt.Sprintf("v1-%x", sum[:16])
}

// ParseMutable checks a VolumeAttributesClass against one array, and returns the parameters to apply.
func ParseMutable(a *fleet.Array, mutable map[string]string) (map[string]string, error) {
	if err := checkSize(mutable); err != nil {
		return nil, err
	}
	mutable = ownKeys(mutable)
	if _, err := arraysThatTake([]*fleet.Array{a}, nil, mutable); err != nil {
		return nil, err
	}
	return mutable, nil
}

// CheckSnapshot refuses any parameter of a snapshot class that is not Kubernetes' own.
func CheckSnapshot(parameters map[string]string) error {
	if unknown := unknownKeys(ownKeys(parameters), nil); len(unknown) > 0 {
		return fmt.Errorf("unknown parameter %.64q: snapshot classes take none", unknown[0])
	}
	return nil
}

func namedArrays(f *fleet.Fleet, name string) ([]*fleet.Array, error) {
	if name == "" {
		arrays := f.InService()
		if len(arrays) == 0 {
			return nil, array.Errorf(fleet.ErrLost, "every array of the config was declared lost: add another, under a new name")
		}
		return arrays, nil
	}
	if loss, lost := f.Loss(name); lost {
		return nil, fmt.Errorf("%w: use a class whose parameter %s names another, or none", loss.Err(), keyArray)
	}
	a, ok := f.Lookup(name)
	if !ok {
		return nil, fmt.Errorf("parameter %s is %.64q, and the config has only %s", keyArray, name, fleet.Names(f.Arrays()))
	}
	return []*fleet.Array{a}, nil
}

func parseBool(key, text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true":
		return true, nil
	case "false", "":
		return false, nil
	}
	return false, fmt.Errorf("%s is %.64q: want true or false", key, text)
}
