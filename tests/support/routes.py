"""Routes for the model router's tests. At these prices a token is a whole number of micros."""

ECONOMY_WORST = 1000 * 1 + 100 * 2
STRONG_WORST = 8000 * 10 + 1000 * 20
EASY = {"simple": True, "local": True, "enough_information": True}


def routes(base_url, *, small=None, large=None, more=None, **settings):
    def route(tier, model, window, output, price):
        return {
            "tier": tier,
            "model": model,
            "base_url": base_url,
            "context_window": window,
            "max_output_tokens": output,
            "price": {"input": price, "cached_input": price / 2, "output": 2 * price},
        }

    strong = route("strong", "large-1", 8000, 1000, 10) | {"capabilities": ["tools", "vision"]}
    # So that every call reserves the same.
    strong["token-bound"] = {"per-byte": 1, "fixed": 8000}
    return settings | {
        "routes": {
            "small": route("economy", "small-1", 1000, 100, 1) | (small or {}),
            "large": strong | (large or {}),
            **{name: strong | changes for name, changes in (more or {}).items()},
        }
    }


def said(text="Fix the typo"):
    return [{"role": "user", "content": text}]
