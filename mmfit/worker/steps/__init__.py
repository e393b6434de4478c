"""One training or validation step of a real model, as each generation runs it."""
