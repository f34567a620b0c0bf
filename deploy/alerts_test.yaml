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
    alert_rule_test:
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
