package lab

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sync/errgroup"
)

const pairImageLink = Dir + "/pair-image"

// Pair is three more machines, for an array of two hosts. They run Debian 13, whatever the lab's other guests run,
// with the cluster's packages as they are after their installation.
type Pair struct {
	// Hosts have a blank DataDisk, and are on Replication too.
	Hosts   [2]*VM
	Witness *VM
}

func newPair(first, second, witness *VM) Pair {
	p := Pair{Hosts: [2]*VM{first, second}, Witness: witness}
	for _, vm := range p.VMs() {
		vm.guest, vm.image = Debian13, pairImageLink
	}
	for _, vm := range p.Hosts {
		vm.networks, vm.dataDisks = allNetworks, 1
	}
	return p
}

// VMs returns both hosts and the witness.
func (p Pair) VMs() []*VM { return []*VM{p.Hosts[0], p.Hosts[1], p.Witness} }

// StartPair boots the pair's machines as new ones.
func (l *Lab) StartPair(ctx context.Context) error {
	image, err := Debian13.image(ctx, "pair")
	if err != nil {
		return err
	}
	if err := os.Symlink(image, pairImageLink); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, vm := range l.Pair.VMs() {
		group.Go(func() error { return vm.Renew(ctx) })
	}
	return group.Wait()
}

// Renew puts a new machine in this one's place, with the same name and addresses, and boots it.
func (vm *VM) Renew(ctx context.Context) error {
	if err := vm.PowerOff(ctx); err != nil {
		return err
	}
	if err := errors.Join(vm.createDisks(ctx), vm.createInitramfs(ctx, vm.lab.hostsFile())); err != nil {
		return err
	}
	return vm.PowerOn(ctx)
}
