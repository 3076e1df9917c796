package iscsi

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/lunar-csi/lunar/internal/ids"
)

const nameFile = "/etc/iscsi/initiatorname.iscsi"

// HostName returns the host's own initiator name.
func HostName() (string, error) {
	text, err := os.ReadFile(iscsid.Root() + nameFile)
	if err != nil {
		return "", fmt.Errorf("read the host's initiator name: %w: install open-iscsi (iscsi-initiator-utils on Red Hat) and start iscsid", err)
	}
	name, err := parseName(string(text))
	if err != nil {
		return "", fmt.Errorf("%s: %w: give it one line InitiatorName=<output of iscsi-iname>, and restart iscsid", nameFile, err)
	}
	return name, nil
}

func parseName(text string) (string, error) {
	name := ""
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		s := splitSetting(line)
		if !strings.EqualFold(s.key, "InitiatorName") {
			continue
		}
		if name != "" && name != s.value {
			return "", errors.New("there are several initiator names")
		}
		name = s.value
	}
	if name == "" {
		return "", errors.New("there is no initiator name")
	}
	return name, ids.CheckISCSIName(name)
}
