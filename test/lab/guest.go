package lab

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
)

// GuestVariable is the environment variable that picks the Guest.
const GuestVariable = "LUNAR_LAB_GUEST"

// Guest is the system that a machine runs.
type Guest string

const (
	// Debian12 is the default. A script stands in for systemd, and starts iscsid and multipathd.
	Debian12 Guest = "debian12"
	// Debian13 runs systemd. iscsid starts when its socket is called, and only then does the machine get an initiator name.
	Debian13 Guest = "debian13"
)

//go:embed guest
var guestSources embed.FS

// chosenGuest returns the guest that the variable names, or else the fallback.
func chosenGuest(fallback Guest) (Guest, error) {
	guest := cmp.Or(Guest(os.Getenv(GuestVariable)), fallback)
	if guest != Debian12 && guest != Debian13 {
		return "", fmt.Errorf("%s is %q: want %s or %s", GuestVariable, guest, Debian12, Debian13)
	}
	return guest, nil
}

// runningGuest fails if the variable asks for another guest than the lab that is up has.
func runningGuest() (Guest, error) {
	name, err := os.ReadFile(guestFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	running := cmp.Or(Guest(name), Debian12)
	chosen, err := chosenGuest(running)
	if err == nil && chosen != running {
		err = fmt.Errorf("the lab that is up runs %s, and %s asks for %s: run `lab down` first", running, GuestVariable, chosen)
	}
	return running, err
}

// HasSystemd tells whether systemd is process 1.
func (g Guest) HasSystemd() bool { return g == Debian13 }

// ISCSIDatabase returns the directory in which open-iscsi keeps its records.
func (g Guest) ISCSIDatabase() string {
	if g == Debian13 {
		return "/var/lib/iscsi"
	}
	return "/etc/iscsi"
}

// source returns an embedded file, whose absence is a mistake in this package.
func source(elements ...string) string {
	content, err := guestSources.ReadFile(path.Join("guest", path.Join(elements...)))
	if err != nil {
		panic(err)
	}
	return string(content)
}

func (g Guest) source(name string) string { return source(string(g), name) }

// ownFiles are the first boot's files that the two kinds of guest do not share.
func (g Guest) ownFiles(hostname string) ([]bootFile, error) {
	const initiatorFile = "/etc/iscsi/initiatorname.iscsi"
	if !g.HasSystemd() {
		return []bootFile{
			{initiatorFile, 0o600, "InitiatorName=iqn.2004-10.com.example.lab:" + hostname + "\n"},
			{daemonDir + "/iscsid", 0o755, Daemon{Argv: []string{"iscsid", "--foreground"}}.script()},
			{daemonDir + "/multipathd", 0o755, Daemon{Argv: []string{"multipathd", "-d"}}.script()},
		}, nil
	}
	files := []bootFile{
		// As in an image that is made to be cloned.
		{initiatorFile, 0o600, "GenerateName=yes\n"},
		{"/usr/local/sbin/lab-boot", 0o755, g.source("boot.sh")},
	}
	masked := g.source("masked")
	// The machines of one image have each other's packages too.
	switch hostname {
	case "array":
		masked += "system/multipathd.service"
	case "pair1", "pair2":
		masked += "system/corosync-qnetd.service"
	case "witness":
		masked += "system/corosync.service\nsystem/pacemaker.service\nsystem/sbd.service"
	}
	for line := range strings.Lines(masked) {
		if name := strings.TrimSpace(line); name != "" && name[0] != '#' {
			// To systemd, an empty file is as good as a link to /dev/null.
			files = append(files, bootFile{"/etc/systemd/" + name, 0o644, ""})
		}
	}
	units, err := fs.Sub(guestSources, path.Join("guest", string(g), "units"))
	if err != nil {
		return nil, err
	}
	err = fs.WalkDir(units, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, bootFile{"/etc/systemd/system/" + name, 0o644, g.source("units/" + name)})
		}
		return err
	})
	return files, err
}
