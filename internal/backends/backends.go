// Package backends is the one list of the types of array that the driver knows.
package backends

import (
	"github.com/lunar-csi/lunar/internal/config"
	"github.com/lunar-csi/lunar/pkg/array/linux"
	"github.com/lunar-csi/lunar/pkg/array/mock"
)

// All maps each value of an array's type key to its back end.
var All = config.Types{
	"linux": linux.New,
	"mock":  mock.New,
}
