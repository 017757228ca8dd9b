# Adds sdrv to any image with glibc 2.28 or newer. From the repository's root:
#
#   docker build -f deploy/Dockerfile --build-arg BASE=your-training-image -t trainer .
ARG BASE=debian:12-slim

FROM debian:12 AS build
COPY --from=mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/
WORKDIR /source
COPY . .
RUN deploy/install-packages ca-certificates && deploy/package \
    && cmake --install build/portable --strip --prefix /sdrv

FROM ${BASE}
COPY --from=build /sdrv/bin /usr/local/bin
COPY --from=build /sdrv/share/doc /usr/local/share/doc
