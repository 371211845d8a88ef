# Runs the same recipe as `make image`, and hands its result to the host. From the top of a clone:
#
#   docker build -f deploy/Dockerfile --build-arg VARIANT=base --output build/image/base .
#
# Nothing of this builder gets into the enclave's image, so its version does not change the digest.
FROM --platform=linux/amd64 python:3.11-slim-bookworm AS builder
ARG VARIANT=base
ARG DEBIAN_MIRROR
ARG DEBIAN_SECURITY_MIRROR
WORKDIR /source
COPY . .
RUN python3 -m deploy build "$VARIANT" --out /result

FROM scratch
COPY --from=builder /result /
