"""Batches of real samples, for a dataset that synthetic ones cannot stand for.

`places` finds its files and `read_only` keeps them unchanged. `loaders` builds it as training does,
`extremes` picks the items that promise to be costly, `survey` makes samples of them, and `batching`
puts the costliest together. `mixing` counts the files in a sample, `gaps` tells what is known of
the dataset that the samples did not show, and `supplement` adds synthetic batches for that.
"""
