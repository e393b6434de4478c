"""Names the cause of a dead job from its log, or finds the forgotten batch size in a config."""
