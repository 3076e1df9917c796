package cluster

import (
	"context"
	"encoding/xml"
	"fmt"

	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

// Attribute is a value that each host has in the cluster's memory, until that host leaves.
type Attribute struct {
	Name string
	// Private keeps it from the scheduler, which would otherwise start afresh at each change.
	Private bool
}

// neverSet is attrd_updater's exit status for an attribute that no host has had.
const neverSet = 78

// Set gives a host this value, or none if it is empty.
func (a Attribute) Set(ctx context.Context, host, value string) error {
	args := []string{"--name=" + a.Name, "--node=" + host, "--update=" + value}
	if value == "" {
		args[2] = "--delete"
	}
	if a.Private {
		args = append(args, "--private")
	}
	if _, err := hostexec.Run(ctx, "attrd_updater", args...); err != nil {
		return fmt.Errorf("set %s of %s in the cluster: %w", a.Name, host, err)
	}
	return nil
}

// Get returns a host's value, or nothing.
func (a Attribute) Get(ctx context.Context, host string) (string, error) {
	out, err := hostexec.Run(ctx, "attrd_updater", "--name="+a.Name, "--node="+host, "--query", "--output-as=xml")
	if hostexec.ExitCode(err) == neverSet {
		return "", nil
	}
	var reply struct {
		Attribute struct {
			Value string `xml:"value,attr"`
		} `xml:"attribute"`
	}
	if err == nil {
		err = xml.Unmarshal(out, &reply)
	}
	if err != nil {
		return "", fmt.Errorf("get %s of %s from the cluster: %w", a.Name, host, err)
	}
	return reply.Attribute.Value, nil
}
