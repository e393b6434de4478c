import shlex

from mmfit.core.command import fit_command
from mmfit.core.job import Card, Target, Workload
from mmfit.core.results import FitOptions


def test_the_card_is_given_by_name_by_size_or_left_to_the_reader():
    cards = Card('Tesla T4', 14913, key='t4'), Card('mine', 2048), None
    assert [fit_command('a.py', Target(card), Workload(), FitOptions()) for card in cards] == [
        'mmfit fit a.py --gpu t4',
        'mmfit fit a.py --memory 2048MiB',
        'mmfit fit a.py --memory SIZE',
    ]


def test_every_wish_has_its_flag():
    target = Target(Card('mine', 2048), gpus=2, torch=(1, 13), host_memory_mib=4096)
    workload = Workload(image_size=(640, 480), objects=3, imports=('fork',))
    levers = dict(forced=frozenset({'amp'}), forbidden=frozenset({'lr'}))
    options = FitOptions(batch=4, base_batch=16, keep_recipe=True, hook=True, **levers)
    assert fit_command('a.py', target, workload, options, ['model.depth=18']) == (
        'mmfit fit a.py --memory 2048MiB --gpus 2 --torch 1.13 --host-memory 4096MiB '
        '--image-size 640x480 --objects 3 --import fork --batch 4 --base-batch 16 '
        '--with amp --without lr --keep-recipe --hook --cfg-options model.depth=18'
    )


def test_a_users_text_stays_one_word():
    name = "Ann's $HOME; net.py"
    command = fit_command(name, Target(), Workload(), FitOptions(), ['root=my data'])
    words = shlex.split(command)
    assert (words[2], words[-1]) == (name, 'root=my data')
