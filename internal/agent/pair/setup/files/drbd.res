# Written by array-agent, which replaces it when its set-up is repeated.
resource lunar {
	device /dev/drbd0 minor 0;
	disk "{{.Disk}}";
	meta-disk internal;
	options {
		# With no good disk left, the nodes see an outage and not failed writes.
		on-no-data-accessible suspend-io;
	}
	disk {
		on-io-error detach;
		fencing resource-and-stonith;
		al-extents 6433;
		c-fill-target 1M;
		c-min-rate 20M;
		c-max-rate 1000M;
	}
	net {
		protocol C;
		cram-hmac-alg sha256;
		shared-secret "{{.DRBDSecret}}";
		max-buffers 8000;
		# Both time-outs are in tenths of a second.
		timeout 40;
		ping-timeout 30;
		ping-int 5;
		connect-int 5;
		rr-conflict call-pri-lost;
	}
	handlers {
		fence-peer "{{.Program}} pair fence-peer";
		# A primary that meets newer data was paused along with its watchdog.
		pri-lost "echo b >/proc/sysrq-trigger";
		# A primary with no good disk must go at once: a peer that is behind would pass for up to date beside it.
		pri-on-incon-degr "echo b >/proc/sysrq-trigger";
	}
{{- range .Hosts}}
	on {{.Name}} {
		address {{.Replication}}:{{$.Ports.Replication}};
	}
{{- end}}
}
