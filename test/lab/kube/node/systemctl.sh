#!/bin/sh
# Stands in for systemctl where the kubelet is one of the lab's daemons.
case $* in
"start kubelet" | "stop kubelet") exec lab-daemon "$1" kubelet ;;
"show kubelet --property ActiveState --value")
	if lab-daemon status kubelet; then echo active; else echo inactive; fi
	;;
*) exec /usr/bin/systemctl "$@" ;;
esac
