# Prometheus alert rules. They expect Souk's METRICS_PORT to be scraped as job="souk".
groups:
  - name: souk
    rules:
      - alert: SoukDown
        expr: up{job="souk"} == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: SoukSponsorLow
        expr: min by (network) (souk_sponsor_balance_stroops) < 25 * 10^7
        for: 5m
        labels: {severity: page}
        annotations: {summary: "The sponsor on {{ $labels.network }} has under 25 XLM. Fund it."}
      - alert: SoukRefusingGoodPayments
        expr: |
          sum by (network, reason) (rate(souk_settlements_total{reason=~"unexpected_.*|.*_unavailable|.*_signing_failed"}[5m])) > 0
          or sum by (network, reason) (rate(souk_verifications_total{reason=~"unexpected_.*"}[5m])) > 0
        for: 10m
        labels: {severity: page}
        annotations: {summary: "Payments on {{ $labels.network }} get {{ $labels.reason }}. Run souk doctor."}
      - alert: SoukPaymentsSlowToLand
        expr: sum by (network) (rate(souk_settlements_total{outcome="pending"}[5m])) / sum by (network) (rate(souk_settlements_total[5m])) > 0.05
        for: 10m
        labels: {severity: page}
        annotations: {summary: "Payments on {{ $labels.network }} are not landing in time. Check the RPC and the bid cap."}
      - alert: SoukChannelsFull
        expr: max by (network) (avg_over_time(souk_channels_in_use[10m]) / souk_channels_total) > 0.8
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "The channels on {{ $labels.network }} are nearly all busy. Run souk channels grow."}
      - alert: SoukContractExpiring
        expr: min by (network, contract) (souk_contract_ledgers_left) < 14 * 17280
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "The {{ $labels.contract }} contract on {{ $labels.network }} is unusable, or will be archived within 14 days. Run souk contracts."}
      - alert: SoukVouchersAtRisk
        expr: max by (network, cause) (souk_payment_channels_at_risk{cause!="failing"}) > 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "Unredeemed charges on {{ $labels.network }} could be lost ({{ $labels.cause }}). Run souk doctor, and read the log."}
      - alert: SoukRedemptionsFailing
        expr: max by (network) (souk_payment_channels_at_risk{cause="failing"}) > 0
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "A seller's vouchers on {{ $labels.network }} cannot be redeemed. The log has the cause."}
      - alert: SoukVouchersForfeited
        expr: sum by (network) (increase(souk_payment_channels_forfeited_total[1h])) > 0
        labels: {severity: ticket}
        annotations: {summary: "A payment channel on {{ $labels.network }} closed with charges unredeemed. The log names the seller."}
      - alert: SoukServerErrors
        expr: sum by (route) (rate(souk_http_request_duration_seconds_count{status="500"}[5m])) > 0
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.route }} answers 500. The log has the cause."}
      - alert: SoukBackgroundFailing
        expr: sum by (task) (rate(souk_background_errors_total[10m])) > 0
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.task }} keeps failing. The log has the cause."}
      - alert: SoukCatalogStale
        expr: time() - (souk_discovery_synced_timestamp_seconds > 0) > 120
        for: 2m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.instance }} has stopped following the catalog."}
      - alert: SoukLogStalled
        expr: rate(souk_log_errors_total[5m]) > 0
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.instance }} cannot append to the history log, so audits fail. Check its key."}
      - alert: SoukDatabaseLostCommits
        expr: time() - max(souk_database_loss_timestamp_seconds) < 3600
        labels: {severity: ticket}
        annotations: {summary: "A failover or a restore may have lost commits. Run souk doctor."}
