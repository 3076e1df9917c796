#!/bin/sh
exec /usr/lib/systemd/systemd
