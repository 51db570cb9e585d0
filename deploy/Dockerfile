# From the checkout's root: docker build -f deploy/Dockerfile -t testlake .
FROM rust:1.100-bookworm AS build
# `ballista`, for an image that can run a cluster.
ARG FEATURES=""
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    mkdir /release \
    && tar -xzf "$(deploy/release --features "$FEATURES")" -C /release --strip-components 1

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl tesseract-ocr \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/testlake testlake \
    && install --directory --owner testlake /tokens/grafana /tokens/prometheus
COPY --from=build /release/testlake /usr/local/bin/
COPY --from=build /release/LICENSE /release/THIRD-PARTY.txt /usr/share/doc/testlake/
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /var/lib/testlake
EXPOSE 7357
ENTRYPOINT ["testlake"]
CMD ["serve", "--listen", "0.0.0.0:7357", "--require-auth"]
