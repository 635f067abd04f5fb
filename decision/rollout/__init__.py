"""Who is served the new logic: control state, buckets and guardrails."""
