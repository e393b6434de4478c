"""Names the cause of a dead job from its log, or finds the forgotten batch size in a config.

A log is read once, in blocks (`stream`), keeping the lines that show a failure (`signs`) and the
memory figures (`series`). `causes` decides among them, the traceback gives the `place`, and that
picks the `remedies` which the job has not `tried`. A config printed in the log is parsed as
data, never executed (`logged_job`, `sanitize`), and then estimated and fitted (`refit`).
"""
