"""Which methods only hand on another's sample."""

import pytest

pytestmark = pytest.mark.in_stack('mmengine')


class Methods:
    def forwards(self, index):
        return super().__getitem__(index)

    def forwards_to_a_named_base(self, index):
        return dict.__getitem__(self, index)

    def forwards_after_retries(self, index):
        while True:
            data = self.prepare_data(index)
            if data is not None:
                return data
            index = self._rand_another()

    def edits(self, index):
        data = super().__getitem__(index)
        data['inputs'] = data['inputs'].repeat(1, 2, 2)
        return data

    def lets_another_edit(self, index):
        data = super().__getitem__(index)
        self.enlarge(data)
        return data

    def replaces(self, index):
        data = super().__getitem__(index)
        if index % 2:
            data = self.mosaic(index)
        return data

    def pairs(self, index):
        return super().__getitem__(index), super().__getitem__(index + 1)

    def has_the_size_set(self, index):
        self.pick_scale()
        return super().__getitem__(index)

    def sets_a_step(self, index):
        self.resize.scale = index
        return super().__getitem__(index)

    def sets_the_size(self, index):
        self.pipeline.transforms[1].scale = index
        return super().__getitem__(index)


def test_only_an_untouched_sample_counts():
    from mmfit.runtime.batches.forwarding import only_forwards

    methods = {name: it for name, it in vars(Methods).items() if not name.startswith('_')}
    makers = {'__getitem__', 'prepare_data'}
    found = [name for name, method in methods.items() if only_forwards(method, makers)]
    assert found == ['forwards', 'forwards_to_a_named_base', 'forwards_after_retries']
