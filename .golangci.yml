version: "2"
run:
  build-tags: [lab, long, kubernetes, conformance, faults, upgrade, ceph, bench, packages, pair]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    # Imports point one way: see docs/developing/architecture.md. The longest matching prefix decides.
    depguard:
      rules:
        shipped:
          files: ["**/cmd/csi-driver/**", "**/cmd/array-agent/**", "**/internal/**", "**/pkg/**", "!**/test/lab/**", "!$test"]
          deny:
            - {pkg: github.com/lunar-csi/lunar/test, desc: nothing shipped imports test support}
        base:
          files: ["**/internal/base/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/lunar-csi/lunar/internal/base
          deny:
            - {pkg: github.com/lunar-csi/lunar/internal, desc: base knows no domain}
            - {pkg: github.com/lunar-csi/lunar/pkg, desc: base knows no domain}
        host:
          files: ["**/internal/host/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/lunar-csi/lunar/internal/base
            - github.com/lunar-csi/lunar/internal/csi
            - github.com/lunar-csi/lunar/internal/host
          deny:
            - {pkg: github.com/lunar-csi/lunar/internal, desc: host imports only csi and base}
            - {pkg: github.com/lunar-csi/lunar/pkg/array/, desc: host imports no back end and no service}
            - {pkg: github.com/lunar-csi/lunar/pkg/controller, desc: host imports no back end and no service}
            - {pkg: github.com/lunar-csi/lunar/pkg/node, desc: host imports no back end and no service}
            - {pkg: github.com/lunar-csi/lunar/pkg/identity, desc: host imports no back end and no service}
        csi-and-fleet:
          files: ["**/internal/csi/**", "**/internal/fleet/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/lunar-csi/lunar/internal/base
            - github.com/lunar-csi/lunar/internal/csi
            - github.com/lunar-csi/lunar/internal/fleet
          deny:
            - {pkg: github.com/lunar-csi/lunar/internal, desc: these lie below the services}
            - {pkg: github.com/lunar-csi/lunar/pkg/array/, desc: these lie below the services}
            - {pkg: github.com/lunar-csi/lunar/pkg/controller, desc: these lie below the services}
            - {pkg: github.com/lunar-csi/lunar/pkg/node, desc: these lie below the services}
            - {pkg: github.com/lunar-csi/lunar/pkg/identity, desc: these lie below the services}
        controller:
          files: ["**/pkg/controller/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/lunar-csi/lunar/internal/base
            - github.com/lunar-csi/lunar/internal/csi
            - github.com/lunar-csi/lunar/internal/fleet
          deny:
            - {pkg: github.com/lunar-csi/lunar/internal, desc: the controller knows no host or vendor or cluster}
            - {pkg: github.com/lunar-csi/lunar/pkg/array/, desc: the controller knows no host or vendor or cluster}
            - {pkg: github.com/lunar-csi/lunar/pkg/node, desc: the controller knows no host or vendor or cluster}
            - {pkg: k8s.io/client-go, desc: the controller knows no host or vendor or cluster}
        node:
          files: ["**/pkg/node/**", "**/pkg/identity/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/lunar-csi/lunar/internal/base
            - github.com/lunar-csi/lunar/internal/csi
            - github.com/lunar-csi/lunar/internal/host
          deny:
            - {pkg: github.com/lunar-csi/lunar/internal, desc: the node knows no controller and no back end}
            - {pkg: github.com/lunar-csi/lunar/pkg/array/, desc: the node knows no controller and no back end}
            - {pkg: github.com/lunar-csi/lunar/pkg/controller, desc: the node knows no controller and no back end}
        back-ends:
          files: ["**/pkg/array/**", "!**/pkg/array/arraytest/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/lunar-csi/lunar/internal/agent
            - github.com/lunar-csi/lunar/internal/base
            - github.com/lunar-csi/lunar/internal/csi/ids
          deny:
            - {pkg: github.com/lunar-csi/lunar/internal, desc: a back end knows nothing of CSI}
            - {pkg: github.com/lunar-csi/lunar/pkg/controller, desc: a back end knows nothing of CSI}
            - {pkg: github.com/lunar-csi/lunar/pkg/node, desc: a back end knows nothing of CSI}
            - {pkg: github.com/lunar-csi/lunar/pkg/identity, desc: a back end knows nothing of CSI}
            - {pkg: github.com/container-storage-interface, desc: a back end knows nothing of CSI}
            - {pkg: google.golang.org/grpc, desc: a back end knows nothing of CSI}
        agent:
          files: ["**/internal/agent/**", "**/cmd/array-agent/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/lunar-csi/lunar/internal/agent
            - github.com/lunar-csi/lunar/internal/base
            - github.com/lunar-csi/lunar/internal/csi/ids
            - github.com/lunar-csi/lunar/internal/host/blockdev
            - github.com/lunar-csi/lunar/internal/host/devmapper
            - github.com/lunar-csi/lunar/internal/host/hostexec
            - github.com/lunar-csi/lunar/internal/host/loop
          deny:
            - {pkg: github.com/lunar-csi/lunar/internal, desc: the agent imports nothing of the driver}
            - {pkg: github.com/lunar-csi/lunar/pkg/array/, desc: the agent imports nothing of the driver}
            - {pkg: github.com/lunar-csi/lunar/pkg/controller, desc: the agent imports nothing of the driver}
            - {pkg: github.com/lunar-csi/lunar/pkg/node, desc: the agent imports nothing of the driver}
            - {pkg: github.com/lunar-csi/lunar/pkg/identity, desc: the agent imports nothing of the driver}
            - {pkg: github.com/container-storage-interface, desc: the agent imports nothing of the driver}
            - {pkg: google.golang.org/grpc, desc: the agent imports nothing of the driver}
  exclusions:
    presets: [comments, std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/lunar-csi/lunar]
