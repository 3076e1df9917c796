// Package cluster asks Pacemaker and Corosync what they have decided, and carries notes between a pair's hosts.
package cluster

import (
	"context"
	"encoding/xml"
	"fmt"
	"slices"

	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

// The resources' IDs in Pacemaker's config.
const (
	DiskResource  = "lunar-disk"
	ArrayResource = "lunar-array"
)

// Status is Pacemaker's view, as far as this host has heard of it.
type Status struct {
	Leader struct {
		Quorate bool `xml:"with_quorum,attr"`
	} `xml:"summary>current_dc"`
	Hosts     []Host     `xml:"nodes>node"`
	Resources []Resource `xml:"resources>resource"`
	Instances []Resource `xml:"resources>clone>resource"`
}

// Host is one of the pair.
type Host struct {
	Name   string `xml:"name,attr"`
	Online bool   `xml:"online,attr"`
	// Unclean is a host that is lost or has failed, and not yet known to have been reset.
	Unclean bool `xml:"unclean,attr"`
	// Pending is one whose Corosync runs without Pacemaker.
	Pending     bool `xml:"pending,attr"`
	Shutdown    bool `xml:"shutdown,attr"`
	Standby     bool `xml:"standby,attr"`
	Maintenance bool `xml:"maintenance,attr"`
}

// Resource is a resource, or one host's instance of it.
type Resource struct {
	ID      string `xml:"id,attr"`
	Role    string `xml:"role,attr"`
	Failed  bool   `xml:"failed,attr"`
	Managed bool   `xml:"managed,attr"`
	// Pending names an action that is running.
	Pending string `xml:"pending,attr"`
	Hosts   []Host `xml:"node"`
}

// Read fails while Pacemaker does not run on this host.
func Read(ctx context.Context) (Status, error) {
	out, err := hostexec.Run(ctx, "crm_mon", "--output-as=xml", "--inactive", "--exclude=all", "--include=dc,nodes,resources")
	if err != nil {
		return Status{}, fmt.Errorf("ask Pacemaker: crm_mon ended with status %d: see systemctl status pacemaker", hostexec.ExitCode(err))
	}
	return Parse(out)
}

// Parse takes crm_mon's XML.
func Parse(text []byte) (status Status, err error) {
	if err := xml.Unmarshal(text, &status); err != nil {
		return Status{}, fmt.Errorf("read Pacemaker's status: %w", err)
	}
	return status, nil
}

// Host returns a host that Pacemaker does not know as an unclean one.
func (s Status) Host(name string) Host {
	if i := slices.IndexFunc(s.Hosts, named(name)); i >= 0 {
		return s.Hosts[i]
	}
	return Host{Name: name, Unclean: true}
}

func named(name string) func(Host) bool { return func(h Host) bool { return h.Name == name } }

// Array returns the agent's resource, or the zero value in a cluster that has yet to be configured.
func (s Status) Array() Resource {
	if i := slices.IndexFunc(s.Resources, func(r Resource) bool { return r.ID == ArrayResource }); i >= 0 {
		return s.Resources[i]
	}
	return Resource{}
}

// Active returns the host that serves, or nothing while none has finished starting.
func (s Status) Active() string {
	if array := s.Array(); array.Role == "Started" && array.Pending == "" && !array.Failed && len(array.Hosts) == 1 {
		return array.Hosts[0].Name
	}
	return ""
}

// DiskIsDown reports whether Pacemaker vouches that DRBD does not run on a host: it has stopped it, or reset the host.
func (s Status) DiskIsDown(name string) bool {
	disks := slices.DeleteFunc(slices.Clone(s.Instances), func(r Resource) bool { return r.ID != DiskResource })
	mayRun := func(disk Resource) bool { return !disk.Managed || slices.ContainsFunc(disk.Hosts, named(name)) }
	host := s.Host(name)
	// A host at work also lacks its instance while its history is being refreshed.
	isOut := !host.Online || host.Pending || host.Standby || host.Shutdown
	return s.Leader.Quorate && isOut && !host.Unclean && !host.Maintenance && len(disks) > 0 && !slices.ContainsFunc(disks, mayRun)
}
