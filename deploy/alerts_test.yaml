rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'souk_sponsor_balance_stroops{network="stellar:pubnet"}', values: 0x30}
      - {series: 'souk_sponsor_balance_stroops{network="stellar:testnet"}', values: 900000000x30}
      - {series: 'souk_settlements_total{network="stellar:pubnet",reason="settle_exact_stellar_sponsor_unavailable"}', values: 0+5x30}
      - {series: 'souk_settlements_total{network="stellar:pubnet",reason="insufficient_funds"}', values: 0+5x30}
      - {series: 'souk_contract_ledgers_left{network="stellar:pubnet",contract="upto"}', values: 200000x40}
      - {series: 'souk_contract_ledgers_left{network="stellar:testnet",contract="upto"}', values: 600000x40}
      - {series: 'souk_payment_channels_at_risk{network="stellar:pubnet",cause="withdrawing"}', values: 0x9 1x20}
      - {series: 'souk_payment_channels_at_risk{network="stellar:pubnet",cause="unread"}', values: 0x30}
      - {series: 'souk_payment_channels_at_risk{network="stellar:testnet",cause="failing"}', values: 2x30}
      - {series: 'souk_payment_channels_forfeited_total{network="stellar:pubnet"}', values: 0x19 1x10}
    alert_rule_test:
      - alertname: SoukVouchersAtRisk
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: page, network: "stellar:pubnet", cause: withdrawing}
            exp_annotations: {summary: "Unredeemed charges on stellar:pubnet could be lost (withdrawing). Run souk doctor, and read the log."}
      - alertname: SoukRedemptionsFailing
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: ticket, network: "stellar:testnet"}
            exp_annotations: {summary: "A seller's vouchers on stellar:testnet cannot be redeemed. The log has the cause."}
      - alertname: SoukVouchersForfeited
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: ticket, network: "stellar:pubnet"}
            exp_annotations: {summary: "A payment channel on stellar:pubnet closed with charges unredeemed. The log names the seller."}
      - alertname: SoukContractExpiring
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: ticket, network: "stellar:pubnet", contract: upto}
            exp_annotations: {summary: "The upto contract on stellar:pubnet is unusable, or will be archived within 14 days. Run souk contracts."}
      - alertname: SoukSponsorLow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, network: "stellar:pubnet"}
            exp_annotations: {summary: "The sponsor on stellar:pubnet has under 25 XLM. Fund it."}
      # A payer's own fault wakes nobody.
      - alertname: SoukRefusingGoodPayments
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page, network: "stellar:pubnet", reason: settle_exact_stellar_sponsor_unavailable}
            exp_annotations: {summary: "Payments on stellar:pubnet get settle_exact_stellar_sponsor_unavailable. Run souk doctor."}
