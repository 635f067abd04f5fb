"""Each feature, timed beside a peer, a baseline or the machine's floor."""
