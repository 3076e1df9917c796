#!/usr/bin/env bash
# Runs the benchmarks whose names match $1, or all. They are built first, so that their figures are the last lines.
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

go test -tags bench -c -o bin/bench.test ./test/bench
cd test/bench
exec ../../hack/as-root.sh ../../bin/bench.test -test.run '^$' -test.bench "${1:-.}" -test.benchtime 1x -test.timeout 90m
