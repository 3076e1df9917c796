listen: :8443
overcommit: 1.5
portals:
- 198.51.100.10:3260
- '[2001:db8::10]:3260'
- san.example.com:3261
stateDir: /var/lib/array-agent
thinPool: vg0/pool
version: 1
