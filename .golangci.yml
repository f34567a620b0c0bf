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
    # Which packages may import which. Tests may import anything.
    depguard:
      rules:
        sdk:
          files: ["${config-path}/sdk/**", "!$test"]
          list-mode: lax
          allow: [github.com/souk402/souk/sdk/]
          deny:
            - {pkg: github.com/souk402/souk, desc: the SDK imports nothing else of Souk's}
            - {pkg: github.com/gin-gonic, desc: &server a program that uses the SDK must not have to compile the server's libraries}
            - {pkg: github.com/jackc, desc: *server}
            - {pkg: github.com/riverqueue, desc: *server}
            - {pkg: github.com/prometheus, desc: *server}
        engine:
          files: ["${config-path}/facilitator/*.go", "${config-path}/facilitator/{access,scheme,sponsor,store}/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/souk402/souk/facilitator/access
            - github.com/souk402/souk/facilitator/scheme
            - github.com/souk402/souk/facilitator/sponsor
            - github.com/souk402/souk/facilitator/store
          deny:
            - {pkg: github.com/souk402/souk/facilitator/, desc: the engine imports no scheme; internal/app joins them}
        facilitator:
          files: ["${config-path}/facilitator/**", "!$test"]
          deny:
            - &bazaar {pkg: github.com/souk402/souk/bazaar, desc: &roles "of the five role folders, only bazaar is imported by others, and not by facilitator"}
            - &origincheck {pkg: github.com/souk402/souk/origincheck, desc: *roles}
            - &stellarfacts {pkg: github.com/souk402/souk/stellarfacts, desc: *roles}
            - &discovery {pkg: github.com/souk402/souk/discovery, desc: *roles}
        bazaar:
          files: ["${config-path}/bazaar/**", "!$test"]
          deny:
            - &facilitator {pkg: github.com/souk402/souk/facilitator, desc: *roles}
            - *origincheck
            - *stellarfacts
            - *discovery
        origincheck:
          files: ["${config-path}/origincheck/**", "!$test"]
          deny: [*facilitator, *stellarfacts, *discovery]
        stellarfacts:
          files: ["${config-path}/stellarfacts/**", "!$test"]
          deny: [*facilitator, *origincheck, *discovery]
        discovery:
          files: ["${config-path}/discovery/**", "!$test"]
          deny: [*facilitator, *origincheck, *stellarfacts]
        roles:
          files: ["${config-path}/{facilitator,bazaar,origincheck,stellarfacts,discovery}/**", "!$test"]
          list-mode: lax
          allow: [github.com/souk402/souk/internal/platform/]
          deny:
            - {pkg: github.com/souk402/souk/internal, desc: a role folder uses nothing under internal but platform}
        platform:
          files: ["${config-path}/internal/platform/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/souk402/souk/internal/platform/
            - github.com/souk402/souk/migrations
            - github.com/souk402/souk/sdk/httpclient
            - github.com/souk402/souk/sdk/stellarrpc
          deny:
            - {pkg: github.com/souk402/souk, desc: platform knows nothing of payments or listings}
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
