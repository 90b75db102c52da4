version: "2"

run:
  build-tags: [node]

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - lll
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # Imports run app -> {proxy, controller, node} -> {cache, upstream} -> store -> kube. Tests may reach further.
    depguard:
      rules:
        proxy:
          files: ["**/pkg/internal/proxy/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/app, desc: proxy may not import app}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/controller, desc: proxy may not import controller}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/node, desc: proxy may not import node}
        controller:
          files: ["**/pkg/internal/controller/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/app, desc: controller may not import app}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/proxy, desc: controller may not import proxy}
        node:
          files: ["**/pkg/internal/node/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/app, desc: node may not import app}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/proxy, desc: node may not import proxy}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/controller, desc: node may not import controller}
        cache:
          files: ["**/pkg/internal/cache/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/app, desc: cache may not import app}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/proxy, desc: cache may not import proxy}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/controller, desc: cache may not import controller}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/node, desc: cache may not import node}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/upstream, desc: cache may not import upstream}
        upstream:
          files: ["**/pkg/internal/upstream/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/app, desc: upstream may not import app}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/proxy, desc: upstream may not import proxy}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/controller, desc: upstream may not import controller}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/node, desc: upstream may not import node}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/cache, desc: upstream may not import cache}
        store:
          files: ["**/pkg/internal/store/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/app, desc: store may not import app}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/proxy, desc: store may not import proxy}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/controller, desc: store may not import controller}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/node, desc: store may not import node}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/cache, desc: store may not import cache}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/upstream, desc: store may not import upstream}
        kube:
          files: ["**/pkg/internal/kube/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/app, desc: kube may not import app}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/proxy, desc: kube may not import proxy}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/controller, desc: kube may not import controller}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/node, desc: kube may not import node}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/cache, desc: kube may not import cache}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/upstream, desc: kube may not import upstream}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/store, desc: kube may not import store}
        util:
          files: ["**/pkg/internal/util/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/app, desc: util may not import app}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/proxy, desc: util may not import proxy}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/controller, desc: util may not import controller}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/node, desc: util may not import node}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/cache, desc: util may not import cache}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/upstream, desc: util may not import upstream}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/store, desc: util may not import store}
            - {pkg: github.com/holdfast-edge/holdfast/pkg/internal/kube, desc: util may not import kube}
        bbolt:
          files: ["**/pkg/**", "**/cmd/**", "!**/pkg/internal/store/**", "!$test"]
          deny:
            - {pkg: go.etcd.io/bbolt, desc: only store opens the database}
    lll:
      line-length: 120
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # A test's table or fixture reads better with one case on each line.
      - {linters: [lll], path: '(_test\.go$|^test/)'}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/holdfast-edge/holdfast]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
