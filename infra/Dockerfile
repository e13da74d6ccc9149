# The daemon. From the repository's root:
#
#   docker build -f infra/Dockerfile -t headcount .
#   docker run -d --stop-timeout 60 -v headcount:/var/lib/headcount \
#       -v "$PWD/headcount.toml:/var/lib/headcount/headcount.toml:ro" headcount
#
# The file is mounted inside the volume, so that the state, which lies beside it, outlives the container.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin headcount && mkdir /empty

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/headcount /usr/local/bin/headcount
COPY --from=build --chown=65532:65532 /empty /var/lib/headcount
USER 65532:65532
WORKDIR /var/lib/headcount
VOLUME /var/lib/headcount
# Loopback would hide the metrics from everything outside the container.
ENV HEADCOUNT_LISTEN=0.0.0.0:9464
EXPOSE 9464
ENTRYPOINT ["/usr/local/bin/headcount"]
CMD ["run"]
