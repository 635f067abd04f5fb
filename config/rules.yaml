# A table of rules as the candidate for examples/credit_approval.py:
#   decision replay examples.credit_approval:approve examples/applications.csv --config config/rules.yaml

scenario-policies:
  CREDIT_APPROVAL:
    provider: standing
    segments: [checking_status]

providers:
  standing:
    type: rule
    # The first match wins. A row that names a missing fact does not match.
    # A row's name, or else its number, is in each record and in the report.
    rules:
      - name: good_standing
        when: checking_status in ['no_account', '200_or_more']
        then: true
        confidence: 0.85
      - name: overdrawn
        when: checking_status == 'below_0' and savings == 'below_100' and duration_months > 15
        then: false
      # Under the threshold of 0.8: recorded and compared, but never served.
      - name: small_instalment
        when: credit_amount / duration_months < 100
        then: true
        confidence: 0.7
