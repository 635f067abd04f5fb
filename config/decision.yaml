# The layer reads this file with DecisionLayer("decision.yaml"), or when DECISION_CONFIG names it.
# Every value here is the default. DECISION_DATABASE_URL and the like beat the file.

# SQLite migrates itself. For PostgreSQL or MySQL, run `decision db upgrade` first.
database-url: sqlite:///decision.db

# OFF does nothing. SHADOW serves the legacy answer and records what the new logic would have said.
# Leave this at SHADOW, and go live with `decision rollout`.
mode: SHADOW

provider: rule              # the scenario's rule= function, unless a provider below is named
confidence-threshold: 0.8   # a proposal under this is recorded but never served
# timeout-ms: 250           # for one call; a remote provider needs one that you chose
sample-rate: 1.0            # the share of SHADOW calls that are evaluated
shadow-cpu-share: 0.02      # of a core, for costly SHADOW calls; past it they are sampled
queue-megabytes: 64         # for SHADOW calls that wait; more are dropped and counted
retention-days: 30

# A scenario's mode beats the global one.
scenarios:
#  TICKET_ROUTING: OFF

# What a scenario leaves out is inherited from above.
scenario-policies:
#  TICKET_ROUTING:
#    provider: triage
#    confidence-threshold: 0.9
#    segments: [plan]       # facts to cut the report by: the only ones that are stored

providers:
#  triage:
#    type: rule
#    rules:                 # the first match wins; with none, the legacy answer stands
#      - {when: "plan == 'pro' and 'refund' in lower(evidence)", then: billing, confidence: 0.9}
