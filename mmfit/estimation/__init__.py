"""From traced allocations to what a card and its host must provide."""
