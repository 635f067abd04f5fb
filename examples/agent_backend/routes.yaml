# The model router's routes. The models (see simulated.py) and their prices are simulated.
routes:
  small:
    tier: economy
    model: simulated-small
    simulated: true
    base-url: http://127.0.0.1:8091/v1
    context-window: 16000
    max-output-tokens: 1000
    price: {input: 0.15, output: 0.60}   # USD per million tokens
  large:
    tier: strong
    model: simulated-large
    simulated: true
    base-url: http://127.0.0.1:8091/v1
    context-window: 64000
    max-output-tokens: 4000
    price: {input: 3, output: 15}
limits:
  usd: 2
  hold-back-usd: 0.30   # economy leaves enough for one call to the large model
