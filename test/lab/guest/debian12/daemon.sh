#!/bin/sh
# Usage: lab-daemon start|stop|kill|status NAME
# Controls the program that /etc/lab/daemons/NAME executes.
verb=$1 name=$2
set -- --quiet --pidfile "/run/lab/$name.pid"
case $verb in
start)
	exec start-stop-daemon --start "$@" --oknodo --background --make-pidfile \
		--output "/var/log/lab/$name.log" --startas "/etc/lab/daemons/$name"
	;;
stop) exec start-stop-daemon --stop "$@" --oknodo --remove-pidfile --retry TERM/30/KILL/20 ;;
kill) exec start-stop-daemon --stop "$@" --oknodo --remove-pidfile --retry KILL/20 ;;
status) exec start-stop-daemon --status "$@" ;;
*)
	echo "usage: lab-daemon start|stop|kill|status NAME" >&2
	exit 2
	;;
esac
