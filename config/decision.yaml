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
evaluate-in: thread         # or process or celery, for new logic that computes for long
queue-megabytes: 64         # for SHADOW calls that wait; more are dropped and counted
retention-days: 30

# Where to tell of verdicts, steps and rollbacks. It needs the `notify` extra.
# notify: ["slack://TOKEN_A/TOKEN_B/TOKEN_C"]

# A scenario's mode beats the global one.
scenarios:
#  TICKET_ROUTING: OFF

# What a scenario leaves out is inherited from above.
scenario-policies:
#  TICKET_ROUTING:
#    provider: triage
#    confidence-threshold: 0.9
#    segments: [plan]       # facts to store, and to break the report down by
#    capture: true          # store inputs, for review, weak spots, back-tests and training
#    challengers: [rule]    # further providers to try on the same calls; here, the rule= function
#    costs: {billing: {tech: 5}}   # where billing is right, answering tech costs 5 instead of 1

providers:
#  triage:
#    type: rule
#    rules:                 # the first match wins; with none, the legacy answer stands
#      - {when: "plan == 'pro' and 'refund' in lower(evidence)", then: billing, confidence: 0.9}
