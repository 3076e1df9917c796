// Command library-stage attaches, formats and mounts a LUN as kubernetes-csi/csi-driver-iscsi does, and prints
// the seconds that it took. It is the benchmark's library side, and runs in a guest.
package main

import (
	"flag"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/kubernetes-csi/csi-lib-iscsi/iscsi"
	mount "k8s.io/mount-utils"
	"k8s.io/utils/exec"
)

func main() {
	target := flag.String("target", "", "the target's IQN")
	portals := flag.String("portals", "", "its portals, with commas")
	lun := flag.Int("lun", 0, "the LUN")
	path := flag.String("path", "", "the mount point")
	flag.Parse()

	mounter := mount.NewSafeFormatAndMount(mount.New(""), exec.New())
	connector := iscsi.Connector{VolumeName: "bench", TargetIqn: *target, TargetPortals: strings.Split(*portals, ","), Lun: int32(*lun)}
	start := time.Now()
	if err := stage(&connector, mounter, *path); err != nil {
		log.Fatal(err)
	}
	fmt.Println(time.Since(start).Seconds())
}

func stage(connector *iscsi.Connector, mounter *mount.SafeFormatAndMount, path string) error {
	device, err := connector.Connect()
	if err != nil {
		return err
	}
	if !strings.HasPrefix(device, "/dev/mapper/") {
		return fmt.Errorf("the library gave %q, which is no multipath device", device)
	}
	return mounter.FormatAndMount(device, path, "ext4", []string{"rw"})
}
