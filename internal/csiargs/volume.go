package csiargs

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// The class parameters that the node acts on. They keep their names in the volume context.
const (
	KeyMkfsOptions = "mkfsOptions"
	KeyMinPaths    = "minPaths"
	KeyEncryption  = "encryption"
)

const (
	keyVersion     = "version"
	keyFormatBlank = "formatIfBlank"
	contextVersion = "1"
	luks2          = "luks2"
	// MaxPaths bounds the portals of one volume.
	MaxPaths = 32
)

// VolumeContext is what a PersistentVolume tells the node. It can never be edited, so it holds no address.
type VolumeContext struct {
	// FormatIfBlank allows a first format: the volume was created empty, or its class has formatBlankCopies.
	FormatIfBlank bool
	MkfsOptions   []string
	// MinPaths is at least 1.
	MinPaths  int
	Encrypted bool
}

// Encode returns the CSI volume context.
func (c VolumeContext) Encode() map[string]string {
	values := map[string]string{keyVersion: contextVersion}
	if c.FormatIfBlank {
		values[keyFormatBlank] = "true"
	}
	if len(c.MkfsOptions) > 0 {
		values[KeyMkfsOptions] = strings.Join(c.MkfsOptions, " ")
	}
	if c.MinPaths > 1 {
		values[KeyMinPaths] = strconv.Itoa(c.MinPaths)
	}
	if c.Encrypted {
		values[KeyEncryption] = luks2
	}
	return values
}

// ParseVolumeContext reads a volume context, or the same keys among class parameters. It ignores other
// keys, since Kubernetes adds its own. An empty context, as in a hand-written PV, allows no format.
func ParseVolumeContext(values map[string]string) (VolumeContext, error) {
	if err := checkVersion("volume context", values); err != nil {
		return VolumeContext{}, err
	}
	c := VolumeContext{FormatIfBlank: values[keyFormatBlank] == "true", MinPaths: 1}
	if options := strings.Fields(values[KeyMkfsOptions]); len(options) > 0 {
		c.MkfsOptions = options
	}
	if text := strings.TrimSpace(values[KeyMinPaths]); text != "" {
		var err error
		if c.MinPaths, err = strconv.Atoi(text); err != nil || c.MinPaths < 1 || c.MinPaths > MaxPaths {
			return VolumeContext{}, fmt.Errorf("%s is %q: want a number from 1 to %d", KeyMinPaths, text, MaxPaths)
		}
	}
	switch text := strings.TrimSpace(values[KeyEncryption]); strings.ToLower(text) {
	case "":
	case luks2:
		c.Encrypted = true
	default:
		return VolumeContext{}, fmt.Errorf("%s is %q: want %s, or leave it out", KeyEncryption, text, luks2)
	}
	return c, nil
}

// Check refuses a use that the volume's settings rule out.
func (c VolumeContext) Check(access Access) error {
	if c.Encrypted && access.MultiWriter() {
		return errors.New("an encrypted volume cannot be written from several nodes, which could each " +
			"create its key: use ReadWriteOnce, or a class without encryption")
	}
	if access.Block {
		return nil
	}
	return checkMkfsOptions(access.FSType, c.MkfsOptions)
}

func checkVersion(what string, values map[string]string) error {
	if version, ok := values[keyVersion]; ok && version != contextVersion {
		return fmt.Errorf("the %s has version %q, and this driver reads version %s: upgrade the driver", what, version, contextVersion)
	}
	return nil
}
