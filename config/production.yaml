# A fleet of workers on one PostgreSQL. Run `decision db upgrade` before the first deploy.

# Keep the password out of the file: DECISION_DATABASE_URL beats this line.
database-url: postgresql+psycopg://decision@localhost/app
# The tables are in the host's own database, so in ACTIVE an outcome joins the caller's transaction.
shared-database: true
# While this file exists every scenario is OFF, even with the database down.
kill-file: /etc/decision/kill

store-timeout-ms: 1000      # ACTIVE serves the baseline if its record is not committed by then
provider-threads: 4         # provider calls in flight, per scenario and mode
shadow-threads: 2
shadow-cpu-share: 0.02      # of a core, for costly SHADOW calls; past it they are sampled
queue-megabytes: 64         # per scenario; what does not fit is counted as DROPPED

retention-days: 30
retention-batch-size: 500
retention-interval-ms: 3600000

# Roll back with no person when over 5% of the last 500 ACTIVE calls failed.
guardrails: {max-fault-rate: 0.05, window: 500}

scenario-policies:
  TICKET_ROUTING:
    confidence-threshold: 0.95
    sample-rate: 0.25
    segments: [plan]
    # The dashboard links each record to your own page.
    subject-url: https://admin.example.com/tickets/{subject}
  CREDIT_APPROVAL:
    # A refactor that should change nothing passes once it is shown to lose under 0.5%.
    margin: 0.005
    retention-days: 365
