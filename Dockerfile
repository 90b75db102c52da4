# Any image with a shell and the Go that go.mod asks for.
ARG BUILDER=golang:1.26

# Go cross-compiles, so no platform needs emulation.
FROM --platform=$BUILDPLATFORM $BUILDER AS build
ARG TARGETARCH
ARG VERSION
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    ldflags=$(sh pkg/internal/app/version/ldflags.sh "$VERSION") && \
    CGO_ENABLED=0 GOARCH="$TARGETARCH" GOARM=7 go build -trimpath -ldflags "$ldflags" -o /holdfast ./cmd/holdfast

FROM scratch
COPY --from=build /holdfast /holdfast
ENTRYPOINT ["/holdfast"]
