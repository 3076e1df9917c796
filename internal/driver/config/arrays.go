package config

import "github.com/lunar-csi/lunar/internal/fleet"

// Arrays are a config's arrays, open for use: in this process, as a [Live], or by way of a controller's pod.
type Arrays interface {
	Config() *Config
	Fleet() *fleet.Fleet
	Close()
}
