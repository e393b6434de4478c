"""Finds the least harmful levers that make a config fit, and writes the child config.

A `Plan` is a batch size and a grade (an index into its options) for each lever in use. `search`
settles training first, then validation, then host RAM. Traces cost seconds, so `forecast` rules
plans out from earlier traces, but a plan is accepted only on its own. All that the planner knows
of a lever comes from its `Lever` record.
"""
