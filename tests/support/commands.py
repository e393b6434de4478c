"""Run the mmfit command in this process, on a small real model."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

import pytest

from mmfit.cli import main

JOB = """\
print('a config may print')
default_scope = 'mmpretrain'
model = dict(
    type='ImageClassifier',
    backbone=dict(type='ResNet', depth=18, num_stages=1, strides=(1,), dilations=(1,),
                  out_indices=(0,)),
    neck=dict(type='GlobalAveragePooling'),
    head=dict(type='LinearClsHead', in_channels=64, num_classes=10))
train_dataloader = dict(
    batch_size=128,
    sampler=dict(type='DefaultSampler'),
    dataset=dict(type='ImageNet', data_root='absent', pipeline=[
        dict(type='LoadImageFromFile'), dict(type='Resize', scale=224), dict(type='PackInputs')]))
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.1))
train_cfg = dict(by_epoch=True, max_epochs=1)
"""
SMALL = ('--memory', '2GiB')  # too small for JOB as it is, and enough for a part of its batch


def run(*arguments, program=main):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
        program(arguments)
    stdout = out.getvalue()
    return SimpleNamespace(exit_code=stop.value.code, stdout=stdout, output=stdout + err.getvalue())


def document(*arguments, status=0):
    result = run(*arguments, '--json')
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def names(folder):
    return sorted(path.name for path in folder.iterdir())
