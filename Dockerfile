FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p quayside-server && strip target/release/quayside

FROM debian:bookworm-slim
# Certificates for S3, and Kerberos for HDFS.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libgssapi-krb5-2 \
    && rm -rf /var/lib/apt/lists/* && useradd --system quayside && install -d -o quayside -m 700 /data
COPY --from=build /source/target/release/quayside /usr/local/bin/
USER quayside
ENV QUAYSIDE_DATA_DIR=/data QUAYSIDE_BIND_ADDRESS=0.0.0.0
VOLUME /data
EXPOSE 5432 8030 8040 9030
ENTRYPOINT ["quayside"]
CMD ["serve"]
