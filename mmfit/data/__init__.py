"""The largest images and the most objects that a config's datasets hold.

They are read from annotations and image headers where the dataset is on disk, taken from a table
where it is a standard one, and otherwise assumed. The result says which.
"""

from mmfit.data.facts import data_facts, datasets_to_record
from mmfit.data.survey_cache import spot_checking

__all__ = ['data_facts', 'datasets_to_record', 'spot_checking']
