package inspect

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/host/iscsi"
	"github.com/lunar-csi/lunar/internal/host/mounts"
	"github.com/lunar-csi/lunar/internal/ops/doctor"
)

// NodeOptions repeat flags of the node's driver.
type NodeOptions struct{ Endpoint, KubeletDir, Initiator string }

// NodeRequest names a volume. It has a target and portals once the volume is attached.
type NodeRequest struct {
	VolumeID         string   `json:"volumeID"`
	PersistentVolume string   `json:"persistentVolume"`
	Target           string   `json:"target,omitempty"`
	Portals          []string `json:"portals,omitempty"`
}

// NodeReport is what a node has of a volume.
type NodeReport struct {
	// Initiator is the name that the driver would take if it started now.
	Initiator string `json:"initiator,omitempty"`
	// Faults are the checks of the host that fail, for this volume.
	Faults  []Fault  `json:"faults,omitempty"`
	Portals []Portal `json:"portals,omitempty"`
	// Staged tells that the kubelet's staging path is a mount. Findings tell whether it is a sound one.
	Staged bool   `json:"staged,omitempty"`
	Device string `json:"device,omitempty"`
	// FSType is empty for a raw block volume.
	FSType string `json:"fsType,omitempty"`
	// PodUIDs are of the pods that it is mounted for.
	PodUIDs []string `json:"podUIDs,omitempty"`
	// DriverError says why the driver does not answer on its socket.
	DriverError string `json:"driverError,omitempty"`
	// Findings are the driver's own, unless it gave HealthError.
	Findings    []Finding `json:"findings,omitempty"`
	HealthError string    `json:"healthError,omitempty"`
}

// Fault is something that the host lacks.
type Fault struct {
	Check  string `json:"check"`
	Detail string `json:"detail"`
	Fix    string `json:"fix"`
	// Debian and RedHat are the fix as a command, where there is one.
	Debian string `json:"debian,omitempty"`
	RedHat string `json:"redHat,omitempty"`
}

// Portal is the state of one way to the target.
type Portal struct {
	Address string `json:"address"`
	// Unreachable says why it accepts no TCP connection.
	Unreachable string `json:"unreachable,omitempty"`
	LoggedIn    bool   `json:"loggedIn,omitempty"`
}

// Node looks at this host. It connects to each portal, but logs in to none.
func Node(ctx context.Context, options NodeOptions, req NodeRequest) (NodeReport, error) {
	table, err := mounts.Read()
	if err != nil {
		return NodeReport{}, err
	}
	found := NodeReport{Initiator: options.Initiator, Portals: make([]Portal, len(req.Portals)), PodUIDs: podsOf(table, req.PersistentVolume)}
	if found.Initiator == "" {
		// A check of the host says why there is none.
		found.Initiator, _ = iscsi.HostName()
	}
	staging, staged := stagedMount(table, options.KubeletDir, req)
	found.Staged, found.FSType = staged, staging.FSType
	if staging.Device != "" {
		found.Device = staging.Device.Path()
	}

	var group sync.WaitGroup
	group.Go(func() {
		checks := doctor.Host(ctx, doctor.HostOptions{KubeletDir: options.KubeletDir, Initiator: options.Initiator})
		found.Faults = faults(checks, len(req.Portals))
	})
	sessions := iscsi.Sessions(req.Target)
	for i, address := range req.Portals {
		group.Go(func() { found.Portals[i] = probe(ctx, address, sessions) })
	}
	// The driver would log a question about a volume that it does not have as a failure.
	found.askDriver(ctx, options.Endpoint, req.VolumeID, staged || len(found.PodUIDs) > 0)
	group.Wait()
	if ctx.Err() != nil {
		// A check that was cut short proves nothing.
		return NodeReport{}, fmt.Errorf("the host's checks did not finish: %w", ctx.Err())
	}
	return found, nil
}

func faults(checks []doctor.Check, portals int) (failed []Fault) {
	for _, check := range checks {
		if check.Status == doctor.Failed || portals > 1 && check.LacksMultipathd() {
			failed = append(failed, Fault{Check: check.Name, Detail: check.Detail, Fix: check.Fix.Text, Debian: check.Fix.Debian, RedHat: check.Fix.RedHat})
		}
	}
	return failed
}

func probe(ctx context.Context, address string, sessions []iscsi.Session) Portal {
	// Sessions are made by address, also for a portal that has a name.
	peer, err := iscsi.Probe(ctx, address)
	loggedIn := err == nil && slices.ContainsFunc(sessions, func(s iscsi.Session) bool { return s.Portal == peer && s.Up() })
	return Portal{Address: address, Unreachable: textOf(err), LoggedIn: loggedIn}
}

// stagedMount looks where the kubelet stages a filesystem, and then where Lunar binds a raw block volume.
func stagedMount(table mounts.Table, kubeletDir string, req NodeRequest) (mounts.Mount, bool) {
	dir := filepath.Join(kubeletDir, "plugins/kubernetes.io/csi")
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(req.VolumeID)))
	if m, ok := table.At(filepath.Join(dir, ids.DriverName, digest, "globalmount")); ok {
		return m, true
	}
	return table.At(filepath.Join(dir, "volumeDevices/staging", req.PersistentVolume, "device"))
}

func podsOf(table mounts.Table, persistentVolume string) (uids []string) {
	name := regexp.QuoteMeta(persistentVolume)
	published := regexp.MustCompile(`/pods/([^/]+)/volumes/kubernetes\.io~csi/` + name + `/mount$|/volumeDevices/publish/` + name + `/([^/]+)$`)
	for _, info := range table {
		if match := published.FindStringSubmatch(info.MountPoint); match != nil {
			uids = append(uids, match[1]+match[2])
		}
	}
	slices.Sort(uids)
	return slices.Compact(uids)
}

// askDriver turns to the running driver, which alone knows what device the volume should be.
func (r *NodeReport) askDriver(ctx context.Context, endpoint, volumeID string, hasVolume bool) {
	conn, err := grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err == nil {
		defer conn.Close()
		err = greet(ctx, conn)
	}
	r.DriverError = textOf(err)
	if !hasVolume {
		return
	}
	if err == nil {
		r.Findings, err = health(ctx, conn, volumeID)
	}
	r.HealthError = textOf(err)
}

func greet(ctx context.Context, conn *grpc.ClientConn) error {
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := csi.NewIdentityClient(conn).GetPluginInfo(ctx, &csi.GetPluginInfoRequest{})
	return err
}

func health(ctx context.Context, conn *grpc.ClientConn, volumeID string) (found []Finding, _ error) {
	reply, err := csi.NewNodeClient(conn).NodeGetVolumeHealth(ctx, &csi.NodeGetVolumeHealthRequest{VolumeId: volumeID})
	for _, entry := range reply.GetVolumeHealth().GetHealthStatuses() {
		found = append(found, Finding{Reason: entry.GetReason(), Message: entry.GetMessage(), Fatal: entry.GetStatus() != csi.VolumeHealthErrorType_DEGRADED})
	}
	return found, err
}
