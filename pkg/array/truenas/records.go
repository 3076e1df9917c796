package truenas

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

const (
	formatVersion = 1
	// maxValueLength is the API's limit on any string.
	maxValueLength = 1024

	volumeKey   = "lunar:volume"
	snapshotKey = "lunar:snapshot"
	grantPrefix = "lunar:grant."
)

// pendingKey holds a clone's record on its source until the clone has its own, since TrueNAS 26 cannot make a
// clone with user properties. That way a clone always has an owner.
func pendingKey(handle string) string { return "lunar:pending." + handle }

// deletedKey marks a snapshot. It is set on the zvol, since TrueNAS 26 cannot change a snapshot. The
// transaction group tells the snapshot from a later one of the same name.
func deletedKey(txg string) string { return "lunar:deleted." + txg }

func grantKey(iqn string) string {
	sum := sha256.Sum256([]byte(strings.ToLower(iqn)))
	return fmt.Sprintf("%s%x", grantPrefix, sum[:8])
}

// record is what Lunar stores of a volume or a snapshot.
type record struct {
	Version int `json:"version"`
	// Handle tells a record from one that was inherited or copied from elsewhere.
	Handle string `json:"handle"`
	labels
	// Target is the name of an imported volume's target.
	Target     string `json:"target,omitempty"`
	Incomplete bool   `json:"incomplete,omitempty"`
	Deleted    bool   `json:"deleted,omitempty"`
}

type labels struct {
	Cluster        string `json:"cluster,omitempty"`
	RequestName    string `json:"request,omitempty"`
	RequestDigest  string `json:"digest,omitempty"`
	ClaimNamespace string `json:"namespace,omitempty"`
	ClaimName      string `json:"claim,omitempty"`
	Usage          string `json:"usage,omitempty"`
}

func newRecord(handle string, l array.Labels) record {
	return record{Version: formatVersion, Handle: handle, labels: labels(l)}
}

// readRecord returns the zero record for what Lunar does not manage.
func readRecord(handle, text string) record {
	var r record
	if json.Unmarshal([]byte(text), &r) != nil || r.Handle != handle {
		return record{}
	}
	return r
}

func (r record) checkVersion() error {
	if r.Version > formatVersion {
		return array.Errorf(array.ErrUnsupported, "a newer Lunar wrote the properties of %s, in format %d: upgrade this one", r.Handle, r.Version)
	}
	return nil
}

// checkSize leaves room for the flags that are added later.
func (r record) checkSize() error {
	r.Incomplete, r.Deleted = true, true
	if size := len(kit.JSON(r)); size > maxValueLength {
		return array.Errorf(array.ErrInvalid, "the labels of %s take %d characters, and TrueNAS stores %d: shorten the names", r.Handle, size, maxValueLength)
	}
	return nil
}

// grantNote says whose an initiator is. It counts only while the volume's group lists that initiator.
type grantNote struct {
	Version    int    `json:"version"`
	ID         string `json:"id"`
	Node       string `json:"node"`
	IQN        string `json:"iqn"`
	InstanceID string `json:"instance,omitempty"`
	ReadOnly   bool   `json:"readOnly,omitempty"`
	Shared     bool   `json:"shared,omitempty"`
}

func (n grantNote) grant() array.Grant {
	return array.Grant{Host: array.Host{Name: n.Node, IQN: n.IQN, InstanceID: n.InstanceID}, ReadOnly: n.ReadOnly, Shared: n.Shared}
}

func set(key string, value any) userProperty { return userProperty{Key: key, Value: kit.JSON(value)} }
func unset(key string) userProperty          { return userProperty{Key: key, Remove: true} }
