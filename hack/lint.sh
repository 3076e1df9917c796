#!/usr/bin/env bash
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

say gofmt
unformatted=$(gofmt -l .)
[[ -z $unformatted ]] || die "run gofmt -w on: $unformatted"

say golangci-lint
linter=$(hack/tool.sh golangci-lint)
"$linter" run --allow-serial-runners ./...

say go vet
go vet -tags lab,long,kubernetes,conformance,faults,upgrade,ceph,bench,packages,pair ./...

say shellcheck
need shellcheck
find . -name '*.sh' -not -path './.git/*' -exec shellcheck --external-sources .ci/run {} +
