# Build from the top of the repository: docker build -f deploy/Dockerfile -t souk .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -tags nomsgpack -ldflags "-s -w -X github.com/souk402/souk/internal/app.release=${VERSION}" -o /out/souk ./cmd/souk \
 && mkdir /out/data

# The image holds no Postgres, so it needs DATABASE_URL.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/souk /souk
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
# The search model goes in the cache folder, and only /data can be written.
ENV HOST=0.0.0.0 DATA_DIR=/data XDG_CACHE_HOME=/data/cache LOG_FORMAT=json
EXPOSE 8080
ENTRYPOINT ["/souk"]
CMD ["serve"]
