package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lunar-csi/lunar/internal/driver"
	"github.com/lunar-csi/lunar/internal/driver/events"
	"github.com/lunar-csi/lunar/internal/driver/kube"
	"github.com/lunar-csi/lunar/internal/ops/backup"
)

type backupWatchFlags struct {
	selector  string
	lateAfter time.Duration
}

func (f *backupWatchFlags) add(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.selector, "backup-selector", "", "controller: report failed and late backups of the claims with these `labels`")
	flags.DurationVar(&f.lateAfter, "backup-late-after", 26*time.Hour, "controller: the age at which a claim's last backup is late")
}

func (f *backupWatchFlags) check() error {
	if _, err := labels.Parse(f.selector); err != nil {
		return fmt.Errorf("--backup-selector: %w", err)
	}
	if f.lateAfter <= 0 {
		return fmt.Errorf("--backup-late-after is %s: want a time such as 26h", f.lateAfter)
	}
	return nil
}

func (f *backupWatchFlags) apply(options *driver.Options) error {
	if f.selector == "" || options.Config == nil {
		return nil
	}
	client, err := kube.CoreClient()
	if err != nil {
		return fmt.Errorf("--backup-selector: %w", err)
	}
	options.Backups = &events.Backups{Client: client, Selector: backup.NotTemporary(f.selector), LateAfter: f.lateAfter, Events: options.Events != nil}
	return nil
}
