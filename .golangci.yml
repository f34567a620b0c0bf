version: "2"

run:
  build-tags: [slow]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    # A payment flows one way: facilitator, bazaar, the two checkers, discovery.
    depguard:
      rules:
        facilitator:
          files: ["${config-path}/facilitator/**", "!$test"]
          deny:
            - &bazaar {pkg: github.com/souk402/souk/bazaar, desc: against the flow of a payment}
            - &origincheck {pkg: github.com/souk402/souk/origincheck, desc: against the flow of a payment}
            - &stellarfacts {pkg: github.com/souk402/souk/stellarfacts, desc: against the flow of a payment}
            - &discovery {pkg: github.com/souk402/souk/discovery, desc: against the flow of a payment}
        bazaar:
          files: ["${config-path}/bazaar/**", "!$test"]
          deny:
            - &facilitator {pkg: github.com/souk402/souk/facilitator, desc: cmd joins it to the rest}
            - *origincheck
            - *stellarfacts
            - *discovery
        checkers:
          files: ["${config-path}/origincheck/**", "${config-path}/stellarfacts/**", "!$test"]
          deny: [*facilitator, *discovery]
        discovery:
          files: ["${config-path}/discovery/**", "!$test"]
          deny: [*facilitator, *origincheck, *stellarfacts]
        platform:
          files: ["${config-path}/internal/platform/**", "!$test"]
          list-mode: lax
          allow: [github.com/souk402/souk/internal/platform, github.com/souk402/souk/sdk/httpclient, github.com/souk402/souk/migrations]
          deny:
            - {pkg: github.com/souk402/souk, desc: plumbing knows nothing of payments or listings}
        products:
          files: ["${config-path}/{facilitator,bazaar,origincheck,stellarfacts,discovery}/**", "!$test"]
          list-mode: lax
          allow: [github.com/souk402/souk/internal/platform]
          deny:
            - {pkg: github.com/souk402/souk/internal, desc: "of internal, the core uses only plumbing"}
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
