// Package holders names the processes that keep a device or a mount busy. With the host's process IDs, as the node's
// pod has them, it sees into every container and mount namespace.
package holders

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/host/blockdev"
)

const (
	mostNamed = 3
	// searchTimeout keeps another filesystem that hangs from holding up an error.
	searchTimeout = 3 * time.Second
)

// OfDevice says who has a device or one of its partitions mounted or open, and what to do.
func OfDevice(device blockdev.Device) string {
	var numbers []string
	for _, part := range append(device.Partitions(), device) {
		numbers = append(numbers, part.Number())
	}
	return describe(func() []string { return ofDevices(processes(), numbers) },
		"no process was found to hold it: look for a loop device, swap, an NFS export, or a mount namespace that lsns shows without a process")
}

// OfMount says who uses files below a mount point, and what to do.
func OfMount(path string) string {
	return describe(func() []string { return ofPath(processes(), path) },
		"no process was found to use it: look for another mount or a loop device inside it, or try fuser -vm on the node")
}

func describe(search func() []string, otherwise string) string {
	ctx, cancel := context.WithTimeout(context.Background(), searchTimeout)
	defer cancel()
	found, _ := wait.Value(ctx, func() ([]string, error) { return search(), nil })
	if len(found) == 0 {
		return otherwise
	}
	if more := len(found) - mostNamed; more > 0 {
		found = append(found[:mostNamed], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(found, "; ") + ": end that on the node"
}

// ofDevices names each mount namespace once, by the first of its processes.
func ofDevices(all []process, numbers []string) (found []string) {
	seen := map[string]bool{}
	for _, p := range all {
		namespace, err := os.Readlink(p.path("ns/mnt"))
		if err != nil {
			continue
		}
		if !seen[namespace] {
			seen[namespace] = true
			if path := p.mountOf(numbers); path != "" {
				found = append(found, fmt.Sprintf("%s has it mounted at %.200q in namespace %s", p, path, namespace))
				continue
			}
		}
		if slices.ContainsFunc(p.links(), func(link string) bool { return slices.Contains(numbers, deviceBehind(link)) }) {
			found = append(found, p.String()+" has it open")
		}
	}
	return found
}

// ofPath goes by names. A container has the same files through a mount of its own, which does not keep this one busy.
func ofPath(all []process, path string) (found []string) {
	isInside := func(link string) bool {
		target, _ := os.Readlink(link)
		return target == path || strings.HasPrefix(target, path+"/")
	}
	for _, p := range all {
		if slices.ContainsFunc(p.links(), isInside) {
			found = append(found, p.String()+" uses it")
		}
	}
	return found
}
