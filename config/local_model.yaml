# The example router, shadowed by a model from `decision train FILE --out models/routing`.
scenario-policies:
  TICKET_ROUTING: {provider: learned}
providers:
  learned: {type: local, model: models/routing}
