# The staged start of examples/agent_backend: one scenario is watched, and the others wait.
# To watch another, change its OFF to SHADOW.
mode: SHADOW
scenarios:
  GOAL_CONTINUATION: SHADOW
  WORKER_RESULT: OFF
  AGENT_ROUTING: OFF
  MODEL_ROUTING: OFF
scenario-policies:
  GOAL_CONTINUATION: {segments: [evaluation_stale]}
  WORKER_RESULT: {provider: apologies}
  AGENT_ROUTING: {provider: refunds}
  MODEL_ROUTING: {provider: short-goals}
providers:
  apologies:
    type: rule
    rules:
      - {when: "'i could not' in lower(evidence)", then: false, confidence: 0.9}
  refunds:
    type: rule
    rules:
      - {when: "'refund' in lower(evidence)", then: "AGENT:1", confidence: 0.9}
  short-goals:
    type: rule
    rules:
      - {when: "len(evidence) <= 30", then: economy, confidence: 0.9}
