// Package lost declares an array lost, once nothing in the cluster finds a sign of it. See docs/using/runbook.md.
package lost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
)

const (
	planTimeout = 2 * time.Minute
	noteTimeout = 15 * time.Second
	// Without multipath, removing a disk waits for open-iscsi to give its session up, which takes 2 minutes.
	cutOffTimeout = 4 * time.Minute
)

// Cluster is the installation that has lost an array.
type Cluster struct {
	Pods *driverpods.Set
	// UsersOf is kube.UsersOf for this cluster.
	UsersOf func(ctx context.Context, arrayName string) ([]string, error)
}

// Declare prints what losing an array gives up, and refuses unless it is gone. With apply, it then declares the loss.
//
// It keeps no journal. The declaration is one write, and what follows that can be repeated.
func (c Cluster) Declare(ctx context.Context, out io.Writer, name string, apply bool) error {
	p, err := c.makePlan(ctx, name)
	if err != nil {
		return fmt.Errorf("look at array %s: %w", name, err)
	}
	printer := report.NewPrinter(out)
	p.print(printer)
	if !p.declared() {
		p.printWays(printer)
		heard := c.hear(ctx, p)
		printTestimony(printer, heard)
		if err := cmp.Or(verdict(heard), p.checkPortalsKnown()); err != nil {
			return fmt.Errorf("array %s is not declared lost: %w", name, err)
		}
	}
	if !apply {
		printer.Line(report.Strong, "Nothing was changed. To do this, run the command again with --apply.")
		return p.checkRevocation()
	}
	if err := c.retire(ctx, p); err != nil {
		return fmt.Errorf("declare array %s lost: %w: run the command again", name, err)
	}
	printer.Line(report.Good, "Array %s is declared lost.", name)
	if err := c.cutOff(ctx, printer, p); err != nil {
		return fmt.Errorf("array %s is declared lost, but pods may hang on its volumes: %w: run the command again, or reboot the node", name, err)
	}
	p.printNextSteps(printer)
	return p.checkRevocation()
}

func verdict(heard []testimony) error {
	if i := slices.IndexFunc(heard, func(t testimony) bool { return len(t.life) > 0 }); i >= 0 {
		return fmt.Errorf("%s finds that %s: mend the array instead or, if it is to be given up, switch it off", heard[i].witness, heard[i].life[0])
	}
	if i := slices.IndexFunc(heard, func(t testimony) bool { return len(t.doubts) > 0 }); i >= 0 {
		return fmt.Errorf("%s leaves it in doubt: %s", heard[i].witness, heard[i].doubts[0])
	}
	return nil
}

func (c Cluster) retire(ctx context.Context, p *plan) error {
	if p.declared() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, noteTimeout)
	defer cancel()
	now := time.Now()
	var losses []fleet.Loss
	for _, name := range p.names {
		losses = append(losses, fleet.Loss{Array: name, Serial: p.serial, Declared: now})
	}
	return c.notes(p.cluster).NoteLosses(ctx, losses...)
}

func (c Cluster) cutOff(ctx context.Context, printer *report.Printer, p *plan) error {
	// Once the array is back, a device of the same WWID may be that of a volume which is in use under its new name.
	if !p.loss.Revoked.IsZero() {
		return nil
	}
	nodes := slices.DeleteFunc(slices.Clone(p.nodes), func(n node) bool {
		devices, _ := p.devicesOn(n.name)
		return n.off != "" || len(devices) == 0
	})
	if len(nodes) > 0 {
		printer.Line(report.Plain, "Failing the I/O that waits for it on the nodes...")
	}
	failures := make([]error, len(nodes))
	inTurn(len(nodes), func(i int) {
		ctx, cancel := context.WithTimeout(ctx, cutOffTimeout)
		defer cancel()
		devices, _ := p.devicesOn(nodes[i].name)
		if _, err := driverpods.AskNode[struct{}](ctx, c.Pods, nodes[i].name, CutOffQuestion, CutOffRequest{Volumes: devices}); err != nil {
			failures[i] = fmt.Errorf("node %s: %w", nodes[i].name, err)
		}
	})
	return errors.Join(failures...)
}
