from mmfit.stacks import install


def test_installed_stacks_stay_valid():
    """A folder is named by its pins. When they must change, every user downloads it again."""
    names = [install.stack_folder(generation).name for generation in ('mmcv1', 'mmengine')]
    assert names == ['mmcv1-ddbcc6176d', 'mmengine-7383f482c4']
