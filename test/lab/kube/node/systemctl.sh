#!/bin/sh
# Takes systemctl's commands for the kubelet to lab-daemon.
case $* in
"start kubelet" | "stop kubelet") exec lab-daemon "$1" kubelet ;;
"show kubelet --property ActiveState --value")
	if lab-daemon status kubelet; then echo active; else echo inactive; fi
	;;
*) exec /usr/bin/systemctl "$@" ;;
esac
