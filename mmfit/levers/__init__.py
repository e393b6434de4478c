"""The remedies, one file each. Any `Lever` in a module of this folder joins the catalogue.

A lever offers config edits in growing strengths and describes itself (see `base`). It never
states its saving: the planner traces the edited config, and checks that trace for hazards.
"""
