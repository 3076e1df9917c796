metadata:
  name: lunar-serials
  namespace: lunar
data:
  san1: |
    {"version":2,"cluster":"prod","serial":"one","lost":"2026-03-01T10:00:00Z","revoked":"2026-03-02T11:30:00Z"}
  san2: |
    {"version":1,"cluster":"prod","serial":"two"}
  san2.portals: |
    {"version":1,"portals":["192.0.2.1:3260","[2001:db8::1]:3260"]}
  unseen: |
    {"version":2,"cluster":"prod","serial":"","lost":"2026-03-01T10:00:00Z"}
