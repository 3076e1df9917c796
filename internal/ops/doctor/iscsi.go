package doctor

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/host/iscsi"
)

const writeName = `echo "InitiatorName=$(iscsi-iname)" >/etc/iscsi/initiatorname.iscsi && systemctl restart iscsid`

var installISCSI = Fix{
	Text:   "Install open-iscsi on the host, and start iscsid. A pod sees them only with hostPID and hostNetwork.",
	Debian: "apt-get install open-iscsi && systemctl enable --now iscsid",
	RedHat: "dnf install iscsi-initiator-utils && systemctl enable --now iscsid",
}

// stockPrefixes are what distributions put before the random part of a name.
var stockPrefixes = []string{
	"iqn.1993-08.org.debian:01", "iqn.2004-10.com.ubuntu:01", "iqn.1994-05.com.redhat", "iqn.1996-04.de.suse:01",
	"iqn.2005-03.org.open-iscsi", "iqn.2016-04.com.open-iscsi",
}

func (m machine) iscsiadm() Check {
	path, err := m.findISCSIAdm()
	if err != nil {
		return fail(installISCSI, "the host has no iscsiadm")
	}
	if m.databaseStuck {
		return fail(command("A killed iscsiadm leaves it. If the node plugin does not remove it within a minute, do so.", "rm "+iscsi.DatabaseLock),
			"open-iscsi's database has a stale lock, %s, which holds up every login on the host", iscsi.DatabaseLock)
	}
	return pass("%s", path)
}

func (m machine) iscsid() Check {
	listens := slices.Contains(m.listeners(), iscsi.DaemonSocket)
	switch {
	case listens && m.iscsidRunning:
		return pass("running")
	case listens:
		return pass("starts on demand, through its socket")
	case m.iscsidRunning:
		return fail(command("Restart it, and read its log.", "systemctl restart iscsid; journalctl -u iscsid"), "iscsid runs, but does not listen")
	}
	fix := command("Start iscsid on the host.", "systemctl enable --now iscsid")
	if _, err := m.findISCSIAdm(); err != nil {
		fix = installISCSI
	}
	return fail(fix, "iscsid is not running, and no socket would start it")
}

func (m machine) initiator(name string) Check {
	rename := command("Drain the node, give it a name of its own, and restart the node plugin.", writeName)
	if name == "" {
		var err error
		name, err = m.initiatorName()
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return fail(command("Install open-iscsi, and give the host a name.", writeName), "the host has no /etc/iscsi/initiatorname.iscsi")
		case errors.Is(err, iscsi.ErrNoName):
			return fail(command("Give the host a name, unless iscsid's first start is to make one.", writeName), "/etc/iscsi/initiatorname.iscsi: %v", iscsi.ErrNoName)
		case err != nil:
			// The cause is inside advice that the fix replaces.
			return fail(rename, "/etc/iscsi/initiatorname.iscsi: %v", errors.Unwrap(err))
		}
	}
	if isStockName(name) {
		return warn(rename, "%s is a default with no part of its own, so other hosts may have it too", name)
	}
	return pass("%s", name)
}

func isStockName(name string) bool {
	return slices.ContainsFunc(stockPrefixes, func(prefix string) bool {
		own, ok := strings.CutPrefix(strings.ToLower(name), prefix)
		return ok && slices.Contains([]string{"", "localhost", "localhost.localdomain"}, strings.Trim(own, ":0"))
	})
}
