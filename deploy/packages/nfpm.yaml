# The packages hold the command and nothing that runs by itself. `holdfast install`
# copies it to where the unit runs it, so removing a package cannot cut kubelet off.
name: holdfast
arch: ${PACKAGE_ARCH}
version: ${PACKAGE_VERSION}
section: admin
maintainer: Holdfast maintainers
homepage: https://github.com/holdfast-edge/holdfast
description: |
  Caching proxy that keeps a Kubernetes node working offline
  Run "holdfast install" to put it in front of this node's API server.
contents:
  - {src: "${PACKAGE_BINARY}", dst: /usr/bin/holdfast, expand: true, file_info: {mode: 0755}}
  - {src: config/example.yaml, dst: /usr/share/doc/holdfast/example.yaml}
  - {src: bin/completion.bash, dst: /usr/share/bash-completion/completions/holdfast}
  - {src: bin/completion.fish, dst: /usr/share/fish/vendor_completions.d/holdfast.fish}
  - {src: bin/completion.zsh, dst: /usr/share/zsh/vendor-completions/_holdfast, packager: deb}
  - {src: bin/completion.zsh, dst: /usr/share/zsh/site-functions/_holdfast, packager: rpm}
