package hostexec

// Running reports whether the daemon has a process on the host.
func (d *Daemon) Running() bool { return d.find() != "" }

// HostRoot returns the host's root directory. It is empty where that root is this process's own.
func HostRoot() string { return (&Daemon{}).Root() }
