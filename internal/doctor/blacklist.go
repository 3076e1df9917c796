package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// disk is what multipath's blacklist goes by.
type disk struct{ devnode, wwid, vendor, product string }

// A volume's name and WWID are not known before it is attached, so the blacklist is tried on these.
var (
	someDisk  = disk{"sdx", "36f1e2d3c4b5a69788796a5b4c3d2e1f0", "SOME", "ARRAY"}
	agentDisk = disk{"sdx", "36001405c4b5a69788796a5b4c3d2e1f0", "LIO-ORG", "LUNAR"}
	// The 27th disk is caught by a ^sda that was meant for the first.
	lateDisk = disk{"sdaa", someDisk.wwid, someDisk.vendor, someDisk.product}

	wholeWWID = regexp.MustCompile(`^\^?[0-9a-f]{17,}\$?$`)
)

func blacklist(config multipathConfig) Check {
	fix := command("Narrow that entry to the host's own disks, or add the array's to blacklist_exceptions,"+inMultipathConf, reconfigure)
	if rule, covered := config.blacklists(someDisk); covered {
		// An exception for a vendor or for a range of WWIDs may well be the one for this cluster's array.
		mayAdmit := func(e multipathEntry) bool {
			return e.key == rule.key && (e.key == "device" || e.key == "wwid" && !wholeWWID.MatchString(e.value))
		}
		if slices.ContainsFunc(config["blacklist_exceptions"], mayAdmit) {
			return warn(fix, "%s leaves multipath only the arrays in blacklist_exceptions", rule)
		}
		return fail(fix, "%s covers Lunar's disks, so they would get no map", rule)
	}
	if rule, covered := config.blacklists(agentDisk); covered {
		return warn(fix, "%s covers the disks of array-agent and other Linux targets", rule)
	}
	if rule, covered := config.blacklists(lateDisk); covered {
		return warn(fix, "%s also covers %s, the host's 27th disk", rule, lateDisk.devnode)
	}
	return pass("does not cover Lunar's disks")
}

// blacklists returns the entry that keeps a disk from multipath. An exception lifts only entries of its own kind.
func (c multipathConfig) blacklists(d disk) (multipathEntry, bool) {
	for _, rule := range c["blacklist"] {
		lifts := func(e multipathEntry) bool { return e.key == rule.key && e.covers(d) }
		if rule.covers(d) && !slices.ContainsFunc(c["blacklist_exceptions"], lifts) {
			return rule, true
		}
	}
	return multipathEntry{}, false
}

func (e multipathEntry) covers(d disk) bool {
	switch e.key {
	case "devnode":
		return matches(e.value, d.devnode)
	case "wwid":
		return matches(e.value, d.wwid)
	case "protocol":
		return matches(e.value, "scsi:iscsi")
	case "device":
		return e.vendor+e.product != "" && matches(e.vendor, d.vendor) && matches(e.product, d.product)
	}
	return false
}

func (e multipathEntry) String() string {
	if e.key == "device" {
		return fmt.Sprintf(`device { vendor "%s" product "%s" }`, e.vendor, e.product)
	}
	return fmt.Sprintf(`%s "%s"`, e.key, e.value)
}

// matches reads a pattern as multipath does: a leading ! inverts it, and a lone * is everything.
func matches(pattern, text string) bool {
	pattern, inverted := strings.CutPrefix(pattern, "!")
	matched, err := regexp.MatchString(pattern, text)
	return pattern == "*" || err == nil && matched != inverted
}
