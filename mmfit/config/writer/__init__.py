"""Write edits as a child config in Python, YAML or JSON, with the reason above each change."""
