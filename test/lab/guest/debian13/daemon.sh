#!/bin/sh
# Usage: lab-daemon start|stop|kill|status NAME
# Controls Debian's own unit for iscsid and multipathd, and else the program that /etc/lab/daemons/NAME executes.
verb=$1 name=$2
service=lab@$name.service socket=
case $name in
iscsid) service=iscsid.service socket=iscsid.socket ;;
multipathd) service=multipathd.service ;;
esac

case $verb in
start)
	# A socket cannot start beside its running service.
	if [ "$socket" ] && systemctl is-active --quiet "$service"; then exit; fi
	# Debian allows multipathd three starts in 30 seconds.
	[ "$name" != multipathd ] || systemctl reset-failed "$service"
	exec systemctl start ${socket:+"$socket"} "$service"
	;;
stop) exec systemctl stop ${socket:+"$socket"} "$service" ;;
kill)
	# This fails for a daemon that has ended already.
	systemctl kill --kill-whom=main --signal=KILL "$service" 2>/dev/null
	exec systemctl stop ${socket:+"$socket"} "$service"
	;;
status) systemctl is-active --quiet "$service" || exit 3 ;;
*)
	echo "usage: lab-daemon start|stop|kill|status NAME" >&2
	exit 2
	;;
esac
