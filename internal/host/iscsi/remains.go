package iscsi

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
)

// removeEmptyRecord clears the file that a power cut or a killed iscsiadm leaves for a portal. iscsiadm can neither
// delete nor replace it, so no login to that portal would work again.
func removeEmptyRecord(target string, portal netip.AddrPort) error {
	// The name may go on with the portal group.
	name := fmt.Sprintf("/%s,%d,", portal.Addr(), portal.Port())
	return removeEmptyRecords(target, func(path string) bool { return strings.Contains(path+",", name) })
}

func removeEmptyRecords(target string, chosen func(path string) bool) error {
	for _, r := range records(iscsid.Root(), target) {
		if r.text != "" || !chosen(r.path) {
			continue
		}
		if err := os.Remove(r.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("remove an empty node record: %w", err)
		}
	}
	return nil
}

// removeRemains clears a target's empty records, and the directory that iscsiadm can leave after its last one.
func removeRemains(target string) error {
	if err := removeEmptyRecords(target, func(string) bool { return true }); err != nil {
		return err
	}
	root := iscsid.Root()
	for _, database := range databasesIn(root) {
		err := os.Remove(filepath.Join(root+database, "nodes", target))
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
