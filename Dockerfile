# Any image with a shell and the Go that go.mod asks for.
ARG BUILDER=golang:1.26

# Go cross-compiles, so no platform needs emulation.
FROM --platform=$BUILDPLATFORM $BUILDER AS build
ARG TARGETARCH
ARG VERSION
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOARCH="$TARGETARCH" GOARM=7 go build -trimpath \
    -ldflags "-s -w -X github.com/holdfast-edge/holdfast/pkg/internal/app/version.release=$VERSION" \
    -o /holdfast ./cmd/holdfast

FROM scratch
COPY --from=build /holdfast /holdfast
ENTRYPOINT ["/holdfast"]
