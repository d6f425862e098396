# `cargo xtask dist` makes an image without Docker. To use Docker, from the top of the repository:
#   docker build -f deploy/Dockerfile -t termtrace .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
ARG TARGETARCH
RUN cargo xtask dist --platform=linux-$TARGETARCH

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE* /src/tracer-ebpf/LICENSE-GPL /usr/share/doc/termtrace/
COPY --from=build /src/target/dist/termtrace /usr/local/bin/
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/termtrace"]
