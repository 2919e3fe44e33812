FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin weir

FROM debian:bookworm-slim
# The roots are for auth servers, webhooks and brokers that Weir dials over TLS.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -r /var/lib/apt/lists/* \
    && useradd --system --uid 4150 --user-group weir \
    && install --directory --owner weir --group weir /data
COPY --from=build /src/target/release/weir /usr/local/bin/weir
# NSQ's image has its programs both at the root and on the path.
RUN weir links / && weir links /usr/local/bin

USER 4150:4150
VOLUME /data
WORKDIR /data
ENV WEIR_BIND=0.0.0.0
EXPOSE 4150 4151 4160 4161 4171 4180 5672 50000
CMD ["weir", "serve", "--data-path", "/data"]
