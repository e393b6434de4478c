"""Find the total batch that a config was designed for, and keep it at another batch per GPU."""
