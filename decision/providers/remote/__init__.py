"""What providers that call another machine share: egress, budget, cache and one attempt."""
