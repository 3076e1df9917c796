# docker buildx build --platform linux/amd64,linux/arm64 --build-arg VERSION=0.1.0 --tag IMAGE .
ARG GO_IMAGE=golang:1.26-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM --platform=$BUILDPLATFORM $GO_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -buildvcs=false \
    -ldflags="-s -w -X github.com/lunar-csi/lunar/internal/base/version.release=$VERSION" \
    -o /csi-driver ./cmd/csi-driver

FROM $BASE_IMAGE
# No open-iscsi or multipath-tools: the driver runs the host's own, which match the host's daemons.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates cryptsetup-bin e2fsprogs mount restic util-linux xfsprogs \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*
# Without this file, mount takes SELinux for disabled, and silently drops the kubelet's context= option.
RUN mkdir -p /etc/selinux && touch /etc/selinux/config
COPY LICENSE /usr/share/doc/lunar/LICENSE
COPY --from=build /csi-driver /usr/local/bin/csi-driver
LABEL org.opencontainers.image.title="Lunar" \
      org.opencontainers.image.description="A CSI driver for iSCSI arrays" \
      org.opencontainers.image.licenses="Apache-2.0"
ENTRYPOINT ["/usr/local/bin/csi-driver"]
