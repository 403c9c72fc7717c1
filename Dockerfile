# Untested: no image has been built from this file. It installs the Debian package, which is tested.

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends build-essential debhelper python3
WORKDIR /src
COPY . .
RUN packaging/build-deb

FROM debian:bookworm-slim
# This image would leave the licence notices out, with the other documents.
RUN --mount=from=build,source=/src/target/debian,target=/packages \
    apt-get update \
    && apt-get install --yes --no-install-recommends --option 'Dpkg::Options::=--path-include=/usr/share/doc/plimsoll/*' \
        /packages/plimsoll_*.deb \
    && rm -rf /var/lib/apt/lists/*
USER plimsoll
WORKDIR /var/lib/plimsoll
VOLUME /var/lib/plimsoll
EXPOSE 6379
# With no file it listens on every address, and protected mode keeps others out until there is a password.
ENTRYPOINT ["plimsoll"]
