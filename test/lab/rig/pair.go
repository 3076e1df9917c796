package rig

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/lunar-csi/lunar/internal/agent/pair/cluster"
	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/internal/host"
)

const (
	// PairDisk is each host's, and is a slice of its data disk.
	PairDisk = "/dev/mapper/pair"
	// PairDiskMiB is small, since set-up reads all of it and a replacement copies all of it.
	PairDiskMiB = 1 << 10
	// movingNumber is the last part of the addresses that move.
	movingNumber = 30

	inviterDaemon = "inviter"
)

// The hook comes before Pacemaker at each boot, and may also change the disk while it is in use.
const pairDiskScript = `
if dmsetup info pair >/dev/null 2>&1; then dmsetup reload pair --table "$1"; dmsetup resume --nolockfs pair; else dmsetup create pair --table "$1"; fi`

var joinCommand = regexp.MustCompile(`(array-agent pair join \S+ \S+) --device`)

// Pair is an array of two hosts. Of its Agent, only Config, Backend and AwaitReady work.
type Pair struct {
	*Agent
	lab.Pair
}

// NewPair touches nothing.
func NewPair(l *lab.Lab) *Pair {
	return &Pair{Pair: l.Pair, Agent: &Agent{
		AgentSpec: AgentSpec{Name: "pair"}, lab: l, Endpoint: "https://" + MovingAddress(lab.Management) + ":8443",
		CAFile: filepath.Join(lab.Dir, "pair-ca.crt"), TokenFile: filepath.Join(lab.Dir, "pair-token"),
	}}
}

// MovingAddress returns the pair's on a network.
func MovingAddress(n lab.Network) string {
	addr := n.Prefix().Addr().As4()
	addr[3] = movingNumber
	return netip.AddrFrom4(addr).String()
}

// Boot brings up three new machines, each as it is before its command of set-up.
func (p *Pair) Boot(t testing.TB) {
	t.Helper()
	require.NoError(t, p.lab.StartPair(t.Context()))
	var group errgroup.Group
	group.Go(func() error { return p.Witness.Install(t.Context(), "./cmd/array-agent") })
	for _, vm := range p.Hosts {
		group.Go(func() error { return PrepareHost(t.Context(), vm) })
	}
	require.NoError(t, group.Wait())
}

// PrepareHost gives a new host the agent, a watchdog and its disk.
func PrepareHost(ctx context.Context, vm *lab.VM) error {
	root, err := host.ModuleRoot(ctx)
	if err != nil {
		return err
	}
	_, err = vm.Script(ctx, `echo softdog >/etc/modules-load.d/softdog.conf; modprobe softdog`)
	return errors.Join(err, vm.Install(ctx, "./cmd/array-agent"),
		vm.Copy(ctx, root+"/deploy/systemd/array-agent.service", "/etc/systemd/system/array-agent.service"),
		SetPairDisk(ctx, vm, PairDiskMiB, "linear "+PairDiskAt(0)))
}

// PairDiskAt returns the device and offset of one of the blank disks that a host's data disk has room for.
func PairDiskAt(slot int) string {
	return fmt.Sprint(lab.DataDisk, " ", (1+slot*4*PairDiskMiB)*sectorsPerMiB)
}

// SetPairDisk gives PairDisk a size and a device-mapper target, which outlast reboots.
func SetPairDisk(ctx context.Context, vm *lab.VM, sizeMiB int, target string) error {
	return nowAndAtBoot(ctx, vm, lab.BootHooks+"/10-pair-disk", pairDiskScript, fmt.Sprint("0 ", sizeMiB*sectorsPerMiB, " ", target))
}

// InitCommand is the first host's.
func (p *Pair) InitCommand() []string {
	return []string{
		"array-agent", "pair", "init", "--name", p.Name, "--device", PairDisk, "--overcommit", "50",
		"--replication", p.Hosts[0].IP(lab.Replication), "--witness", p.Witness.IP(lab.Management), "--api", MovingAddress(lab.Management),
		"--portal", MovingAddress(lab.PathA), "--portal", MovingAddress(lab.PathB),
	}
}

// Form sets the booted machines up as a user would.
func (p *Pair) Form(t testing.TB) {
	t.Helper()
	Sh(t, p.Witness, `array-agent pair witness`)
	Invite(t, p.Hosts[0], p.InitCommand()...).Accept(t, p.Hosts[1])
	p.FetchCredentials(t)
}

// FetchCredentials copies the certificate and the token to the host.
func (p *Pair) FetchCredentials(t testing.TB) {
	t.Helper()
	active, _ := p.Settle(t)
	require.NoError(t, p.fetchCredentials(t.Context(), active, "/etc/array-agent"))
}

// Invitation is a command that waits for a host to join.
type Invitation struct {
	// Join is the command that it has printed, for PairDisk.
	Join []string

	inviter *lab.VM
}

// Invite starts such a command.
func Invite(t testing.TB, vm *lab.VM, argv ...string) Invitation {
	t.Helper()
	require.NoError(t, vm.RemoveDaemon(t.Context(), inviterDaemon))
	require.NoError(t, vm.StartDaemon(t.Context(), lab.Daemon{Name: inviterDaemon, Argv: lab.Shell(`status=0; "$@" || status=$?; echo "ended with $status"`, argv...)}))
	i := Invitation{inviter: vm}
	printed := joinCommand.FindStringSubmatch(i.await(t, "pair join"))
	require.NotNil(t, printed, i.await(t, ""))
	i.Join = append(strings.Fields(printed[1]), "--device", PairDisk)
	return i
}

// await returns the inviter's output once that has this text, or has ended.
func (i Invitation) await(t testing.TB, text string) string {
	t.Helper()
	output, err := i.inviter.Exec(t.Context(), lab.Command{Timeout: 2 * callTimeout, Argv: lab.Shell(
		`until [[ $(<"$1") == *"$2"* || $(<"$1") == *"ended with"* ]]; do sleep 1; done; cat "$1"`, "/var/log/lab/"+inviterDaemon+".log", text)})
	require.NoError(t, err)
	return output
}

// Accept has a host join, and returns what the inviter has printed by its end.
func (i Invitation) Accept(t testing.TB, vm *lab.VM) string {
	t.Helper()
	_, err := vm.Exec(t.Context(), lab.Command{Argv: i.Join, Timeout: 2 * callTimeout})
	require.NoError(t, err)
	output := i.await(t, "ended with")
	require.Contains(t, output, "ended with 0")
	return output
}

// Replication returns what a host's DRBD shows, or the zero value for a host that does not answer.
func Replication(ctx context.Context, vm *lab.VM) drbd.State { return AwaitReplication(ctx, vm, "") }

// AwaitReplication is Replication, after up to half a minute's wait for a glob to occur in /proc/drbd. The wait starts no
// process, since each would cost an emulated host a good part of a second.
func AwaitReplication(ctx context.Context, vm *lab.VM, glob string) drbd.State {
	const script = `exec 3<> <(:); text=
		while read -rd '' text </proc/drbd || true; [[ $text != *$1* ]] && ((SECONDS < 30)); do read -rt 0.5 <&3 || true; done; echo "$text"`
	text, _ := vm.Exec(ctx, lab.Command{Argv: lab.Shell(script, glob), Timeout: 45 * time.Second})
	state, _ := drbd.Parse(text)
	return state
}

// Settle powers on a host that is off, and waits until both are in sync and one serves.
func (p *Pair) Settle(t testing.TB) (active, standby *lab.VM) {
	t.Helper()
	ctx := context.WithoutCancel(t.Context())
	Eventually(t, func() error {
		if err := errors.Join(wait.All(p.VMs(), func(vm *lab.VM) error { return vm.PowerOn(ctx) })...); err != nil {
			return err
		}
		state := AwaitReplication(ctx, p.Hosts[0], "Connected*Primary*UpToDate/UpToDate")
		if active, standby = p.Hosts[0], p.Hosts[1]; state.Peer.Primary {
			active, standby = standby, active
		}
		if !state.InSync() {
			return fmt.Errorf("the replication is %+v", state)
		}
		if err := p.AwaitReady(ctx); err != nil {
			return err
		}
		text, err := active.Run(ctx, "crm_mon", "--output-as=xml")
		if status, _ := cluster.Parse([]byte(text)); err != nil || status.Active() != active.Name {
			return errors.Join(fmt.Errorf("%s does not serve: %s", active.Name, text), err)
		}
		return nil
	})
	return active, standby
}
