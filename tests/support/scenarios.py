"""What the tests of the ready scenarios share."""


class Fixed:
    """A provider with one answer, or a function that gives it, which keeps what it was asked."""

    def __init__(self, answer):
        self.answer, self.asked = answer, []

    def __call__(self, request):
        self.asked.append(request)
        return self.answer(request) if callable(self.answer) else self.answer


def layer_answering(make_layer, answer, mode="ACTIVE", **settings):
    """A layer whose provider is `Fixed(answer)`, and the list of its requests."""
    provider = Fixed(answer)
    layer = make_layer(mode=mode, provider="fixed", providers={"fixed": provider}, **settings)
    return layer, provider.asked


def stored(layer, scenario, **where):
    assert layer.flush(timeout=30)
    return list(layer.records(scenario, **where))
