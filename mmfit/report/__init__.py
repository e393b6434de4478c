"""Estimates and fits as `terminal` text, a JSON `document` and an HTML `page`.

The terminal and the page take their sentences from `wording`, so they cannot disagree.
"""

SCHEMA = 1  # of every JSON document
