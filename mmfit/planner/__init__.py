"""The planner's machinery: trying plans, and choosing which ones are worth a trace."""
